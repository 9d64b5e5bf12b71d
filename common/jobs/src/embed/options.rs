//! The options of `embed`. An unset option has a default that may depend on the table: see `settings.rs`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_runtime::streams::detect_stream;
use spotsne_runtime::{FileBindings, InputFile, get_output_name, validate_range};

use super::{MODEL_OUTPUT, NEIGHBOURS_OUTPUT, OutputOptions, bind_embedding_files};
use crate::stages::table::{EmbeddingFiles, TableOptions};
use crate::stages::validate_png_path;

const DEFAULT_PLOT: &str = "plot.png";
const MAX_ITERATIONS: u32 = 100_000;

/// Embed a table with opt-SNE
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Examples:
  spotsne embed cells.csv -o map.csv --plot map.png
  spotsne embed samples/ --columns 'CD*' --sample 500000 --leiden -o map.fcs")]
#[serde(default, deny_unknown_fields)]
pub struct EmbedOptions {
    /// The embedding; its extension selects the format, and - is CSV on standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Plot the embedding beside its KLD curve, as a PNG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    /// Write each row's nearest neighbours as a .npy of row indices, nearest first
    #[arg(long, value_name = "FILE")]
    pub save_neighbours: Option<PathBuf>,
    /// Write a model, with which `spotsne transform` adds new rows to this embedding
    #[arg(long, value_name = "FILE")]
    pub save_model: Option<PathBuf>,
    /// Cluster the kNN graph with the Leiden algorithm, and add a `leiden` column to the output
    #[arg(long)]
    pub leiden: bool,
    /// The resolution of --leiden; a higher one gives more clusters [default: 1]
    #[arg(long, value_name = "R")]
    pub resolution: Option<f64>,
    /// The dimensions of the embedding, 1 to 3 [default: 2]
    #[arg(long, value_name = "N")]
    pub dims: Option<u32>,
    /// The effective number of neighbours of each row [default: 30]
    #[arg(long, value_name = "U")]
    pub perplexity: Option<f64>,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Initialise from this embedding, rather than by --init-method
    #[arg(long, alias = "start", value_name = "FILE")]
    #[serde(alias = "start")]
    pub init: Option<InputFile>,
    /// The source of the defaults. `spotsne optsne` sets this and the next two options.
    #[arg(skip)]
    pub recipe: Recipe,
    /// Write only the coordinates, as text without a header, unless `output` names a binary format.
    #[arg(skip)]
    pub bare: bool,
    /// Also evaluate the KLD and show it every this many iterations. 0 is never.
    #[arg(skip)]
    pub log_interval: u32,
    #[command(flatten)]
    #[serde(flatten)]
    pub files: OutputOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub table: TableOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub method: MethodOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    #[default]
    Tuned,
    /// The settings of the opt-SNE authors' program.
    Authors,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Method")]
#[serde(default)]
pub struct MethodOptions {
    /// How to initialise the embedding [default: auto]
    #[arg(long, value_name = "METHOD", conflicts_with = "init")]
    pub init_method: Option<InitMethod>,
    /// Whether to make identical rows each other's neighbours. `no_link_duplicates` overrides it.
    #[arg(skip)]
    pub link_duplicates: Option<bool>,
    /// Do not make identical rows each other's neighbours; a large group of them may then form several clusters
    #[arg(long)]
    pub no_link_duplicates: bool,
    /// Reduce the table to this many principal components; 0 keeps all columns [default: 128 above 256 columns]
    #[arg(long, value_name = "N")]
    pub components: Option<u32>,
    /// The fraction of the true nearest neighbours to find; 1 is exact [default: 0.965 or more]
    #[arg(long, value_name = "FRACTION")]
    pub neighbour_recall: Option<f64>,
    /// Use this kNN graph instead of searching: a .npy of row indices, of shape (rows, k), with -1 for none
    #[arg(long, value_name = "FILE")]
    pub neighbours: Option<InputFile>,
    /// The distances to --neighbours, as a .npy of the same shape [default: equal affinities]
    #[arg(long, value_name = "FILE")]
    pub distances: Option<InputFile>,
    /// Prune edges whose affinity is at most this multiple of 1 / perplexity; 0 keeps all [default: 0 to 0.12]
    #[arg(long, value_name = "FRACTION")]
    pub weakest_edge: Option<f64>,
    /// The opening angle of the Barnes-Hut tree; 0 is exact [default: 0.5]
    #[arg(long)]
    pub theta: Option<f64>,
    /// The factor of early exaggeration [default: 12]
    #[arg(long, value_name = "FACTOR")]
    pub exaggeration: Option<f64>,
    /// The learning rate of both phases [default: rows / exaggeration, then rows]
    #[arg(long, value_name = "RATE")]
    pub learning_rate: Option<f64>,
    /// The momentum after early exaggeration [default: 0.85]
    #[arg(long, value_name = "FRACTION")]
    pub momentum: Option<f64>,
    /// The iterations after early exaggeration in which its factor decays to 1 [default: 20 to 90]
    #[arg(long, value_name = "N")]
    pub exaggeration_decay: Option<u32>,
    /// The maximum number of iterations [default: 1000]
    #[arg(long, value_name = "N")]
    pub iterations: Option<u32>,
    /// Exaggerate for this many iterations and run to --iterations, instead of monitoring the KLD
    #[arg(long, value_name = "N")]
    pub exaggeration_iterations: Option<u32>,
    /// Stop once an iteration changes the KLD by less than one part in this many [default: 500 to 5000]
    #[arg(long, value_name = "PARTS")]
    pub optsne_end: Option<f64>,
    /// The iterations between KLD evaluations during early exaggeration [default: 3]
    #[arg(long, value_name = "N")]
    pub pollrate_ee: Option<u32>,
    /// The iterations between KLD evaluations after it [default: 5]
    #[arg(long, value_name = "N")]
    pub pollrate_run: Option<u32>,
    /// The iterations before a drop in the KLD's rate of decrease counts [default: 15]
    #[arg(long, value_name = "N")]
    pub buffer_ee: Option<u32>,
    /// Early exaggeration ends after more such drops than this [default: 2, more at a low perplexity]
    #[arg(long, value_name = "N")]
    pub ee_switch_buffer: Option<u32>,
    /// The run lasts more than this many iterations after early exaggeration [default: 15 + --exaggeration-decay]
    #[arg(long, value_name = "N")]
    pub buffer_run: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InitMethod {
    /// graph if the kNN graph is elongated, as for a line, spiral or tree; otherwise pca
    Auto,
    /// The first principal components
    Pca,
    /// A multilevel layout of the kNN graph
    Graph,
}

impl EmbedOptions {
    pub(super) fn validate_ranges(&self) -> Result<()> {
        let method = &self.method;
        validate_range("dims", self.dims, 1..=3)?;
        validate_range("perplexity", self.perplexity, 1.0..=2000.0)?;
        validate_range("neighbour_recall", method.neighbour_recall, 0.1..=1.0)?;
        validate_range("weakest_edge", method.weakest_edge, 0.0..=0.5)?;
        validate_range("theta", method.theta, 0.0..=1.0)?;
        validate_range("exaggeration", method.exaggeration, 1.0..=1000.0)?;
        validate_range("learning_rate", method.learning_rate, 1e-6..=1e12)?;
        validate_range("momentum", method.momentum, 0.0..=0.99)?;
        validate_range("exaggeration_decay", method.exaggeration_decay, 0..=MAX_ITERATIONS)?;
        validate_range("iterations", method.iterations, 0..=MAX_ITERATIONS)?;
        validate_range("optsne_end", method.optsne_end, 1.0..=1e12)?;
        validate_range("pollrate_ee", method.pollrate_ee, 1..=MAX_ITERATIONS)?;
        validate_range("pollrate_run", method.pollrate_run, 1..=MAX_ITERATIONS)?;
        validate_range("resolution", self.resolution, 1e-4..=100.0)?;
        if self.resolution.is_some() && !self.leiden {
            return Err(Error::bad_input("resolution requires leiden"));
        }
        let EmbeddingFiles { name, plot, .. } = self.describe_outputs();
        let names = [Some(name), plot, self.get_neighbours_name(), self.get_model_name()];
        if let Some(name) =
            names.iter().flatten().find(|&name| names.iter().flatten().filter(|it| *it == name).count() > 1)
        {
            return Err(Error::bad_input(format!(
                "output, plot, save_model and save_neighbours must have distinct file names, got {name} twice"
            )));
        }
        self.validate_graph_options()?;
        self.table.validate_ranges()
    }

    fn validate_graph_options(&self) -> Result<()> {
        let method = &self.method;
        let search_options = [
            ("save_neighbours", self.save_neighbours.is_some()),
            // New rows are positioned by their neighbours in the table, which may not be those of the graph.
            ("save_model", self.save_model.is_some()),
            ("init_method=graph", method.init_method == Some(InitMethod::Graph)),
        ];
        match (&method.neighbours, search_options.into_iter().find(|&(_, is_set)| is_set)) {
            (None, _) if method.distances.is_some() => Err(Error::bad_input("distances requires neighbours")),
            (Some(_), Some((name, _))) => Err(Error::bad_input(format!("neighbours and {name} cannot both be set"))),
            _ => Ok(()),
        }
    }

    /// The files to write, once [`Self::bind_files`] has reduced `output` to a name.
    pub(super) fn describe_outputs(&self) -> EmbeddingFiles {
        let plot = self.plot.as_deref().map(|path| get_file_name(path, DEFAULT_PLOT));
        EmbeddingFiles { bare: self.bare, plot, ..self.files.describe_files(&self.output, self.leiden) }
    }

    pub(super) fn get_neighbours_name(&self) -> Option<String> {
        self.save_neighbours.as_deref().map(|path| get_file_name(path, NEIGHBOURS_OUTPUT))
    }

    pub(super) fn get_model_name(&self) -> Option<String> {
        self.save_model.as_deref().map(|path| get_file_name(path, MODEL_OUTPUT))
    }

    /// Without an `output`, the outputs stay in memory.
    pub(super) fn bind_files(&mut self, files: &mut FileBindings) -> Result<()> {
        self.plot
            .iter()
            .filter(|plot| detect_stream(plot).is_none())
            .try_for_each(|plot| validate_png_path("plot", plot))?;
        let MethodOptions { neighbours, distances, .. } = &mut self.method;
        let other_inputs = [("init", &mut self.init), ("neighbours", neighbours), ("distances", distances)];
        let other_paths = other_inputs.iter().filter_map(|(name, input)| Some(input.as_ref()?.get_path(name)));
        self.table.bind_files(files, &[&self.output], &other_paths.collect::<Result<Vec<_>>>()?)?;
        other_inputs.into_iter().try_for_each(|(name, input)| files.bind_optional_input(name, input))?;
        if self.output.as_os_str().is_empty() {
            return Ok(());
        }

        let output = self.files.bind_output(&mut self.output);
        let embedding_files = EmbeddingFiles { plot: None, ..self.describe_outputs() };
        let mut taken_names =
            bind_embedding_files(files, &embedding_files, &self.table.create_spec(self.seed)?, &output)?;
        // `jobs fetch` writes these under their own file names, unless an output in another directory has that name.
        for (path, default_name) in [
            (&mut self.plot, DEFAULT_PLOT),
            (&mut self.save_neighbours, NEIGHBOURS_OUTPUT),
            (&mut self.save_model, MODEL_OUTPUT),
        ] {
            let Some(path) = path else { continue };
            let name = Some(get_output_name(path, default_name)).filter(|name| !taken_names.contains(name));
            let name = name.unwrap_or_else(|| default_name.to_owned());
            files.add_output(&name, std::mem::replace(path, name.as_str().into()));
            taken_names.push(name);
        }
        Ok(())
    }
}

fn get_file_name(path: &Path, default_name: &str) -> String {
    path.file_name().map_or(default_name.into(), |name| name.to_string_lossy()).into_owned()
}
