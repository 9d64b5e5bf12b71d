//! `spotsne demo`

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use spotsne_core::Error;
use spotsne_runtime::JobRegistry;
use spotsne_simulate::{Misalignment, OverviewPlot, SyntheticTissue, TissueParams};

use super::Request;
use super::progress::print_message;
use crate::write_file_atomically;

const MISALIGNMENT: Misalignment = Misalignment {
    shift: 6.0,
    rotation_degrees: 0.3,
    warp: 0.0,
    z_shift: 0.0,
    chromatic_shift: 0.8,
    origin_error: 8.0,
};
const COMMANDS: [&str; 5] = [
    "decode ./tissue/experiment.toml -o ./decoded",
    "cells ./decoded/spots.csv --labels ./tissue/labels.npy -o ./cells.csv",
    "embed ./cells.csv --labels ./tissue/types.txt --leiden -o ./map.csv --plot ./map.png",
    "plot ./map.csv --coordinates x,y --source ./cells.csv -o ./cell_types.html",
    "plot ./map.csv --coordinates x,y --colour-by leiden,label --point-size 30 -o ./cell_types.png",
];
/// The file name and text. Its presence marks a directory as one that the demo may overwrite.
const README: (&str, &str) = (
    "demo.txt",
    "Made by `spotsne demo`.

overview.png     from images to spots to an embedding to cell types on the tissue
tissue/          the simulated raw, misaligned tiles, with the true spots and cell types
decoded/         the spots that were found, the transforms, and report.html
cells.csv        the spots of each gene in each cell
map.csv          the opt-SNE embedding of the cells and their Leiden clusters; map.png draws it
map.*.csv        the size of each cluster, and its median of each gene
cell_types.png   the clusters on the tissue, beside the true types
cell_types.html  the same as a page, which also colours the cells by each gene
",
);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne demo -o demo")]
pub struct Args {
    /// The directory for the simulated experiment and the results
    #[arg(short, long, value_name = "DIR", default_value = "spotsne-demo")]
    output: PathBuf,
    /// Show no progress
    #[arg(long)]
    quiet: bool,
}

impl Args {
    pub fn run(self, registry: &JobRegistry) -> anyhow::Result<()> {
        // A name that starts with a dash must not be parsed as a flag.
        let directory = if self.output.to_string_lossy().starts_with('-') {
            Path::new(".").join(&self.output)
        } else {
            self.output.clone()
        };
        claim_directory(&directory)?;
        let tissue = SyntheticTissue::new(TissueParams {
            tile_size: 448,
            grid_size: 3,
            misalignment: MISALIGNMENT,
            ..TissueParams::default()
        });
        self.print_progress(format!(
            "Simulating a tissue of {} cells in {}",
            tissue.cells.len(),
            directory.join("tissue").display()
        ));
        tissue
            .write_experiment(&directory.join("tissue"))
            .with_context(|| format!("cannot write in {}", directory.display()))?;

        for command in COMMANDS {
            let args = ["spotsne"].into_iter().chain(command.split(' ')).chain(["--workers", "2"]);
            let resolve_path =
                |arg: &str| arg.strip_prefix("./").map_or(arg.into(), |name| directory.join(name).into());
            let args: Vec<OsString> = args.chain(self.quiet.then_some("--quiet")).map(resolve_path).collect();
            self.print_progress(format!("\n$ {}", args.join(" ".as_ref()).display()));
            Request::parse(registry, args.into_iter().skip(1))?.run()?;
        }

        let spots = read_rows(&directory.join("decoded/spots.csv"), |fields| {
            let gene = tissue.gene_names.iter().position(|name| name == fields[0])?;
            Some((gene, [fields[1].parse().ok()?, fields[2].parse().ok()?]))
        })?;
        let embedding = read_rows(&directory.join("map.csv"), |fields| {
            Some(([fields[0].parse().ok()?, fields[1].parse().ok()?], fields.last()?.parse().ok()?))
        })?;
        let overview_path = directory.join("overview.png");
        write_file_atomically(
            &overview_path,
            OverviewPlot { tissue: &tissue, spots: &spots, embedding: &embedding }.render_png(),
        )?;
        self.print_progress(format!(
            "\nLook at {}; {} lists the rest.",
            overview_path.display(),
            directory.join(README.0).display()
        ));
        Ok(())
    }

    fn print_progress(&self, line: String) {
        if !self.quiet {
            print_message(line);
        }
    }
}

/// Rejects a directory with unrelated files, since the outputs have common names and could overwrite them.
fn claim_directory(directory: &Path) -> Result<(), Error> {
    let (readme_path, is_in_use) =
        (directory.join(README.0), fs::read_dir(directory).is_ok_and(|mut files| files.next().is_some()));
    if is_in_use && !fs::read_to_string(&readme_path).is_ok_and(|text| text.lines().next() == README.1.lines().next()) {
        let message = format!("{} holds files that are not from a demo", directory.display());
        return Err(Error::bad_input(message).with_hint("name a new directory with -o"));
    }
    fs::create_dir_all(directory).map_err(|error| spotsne_store::create_write_error(directory, error))?;
    write_file_atomically(&readme_path, README.1)
}

/// Reads a CSV file that the demo has just written.
fn read_rows<T>(path: &Path, parse: impl Fn(&[&str]) -> Option<T>) -> anyhow::Result<Vec<T>> {
    let text = fs::read_to_string(path)?;
    let rows = text.lines().skip(1).map(|line| parse(&line.split(',').collect::<Vec<_>>()));
    rows.collect::<Option<_>>().with_context(|| format!("{} does not have the expected columns", path.display()))
}
