//! Finds the files that an embedding was made from. It runs on the client, which must declare every input.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spotsne_core::{Error, Result, Source};
use spotsne_formats::table::{self, Format, Projection, TableInput, TableSpec};
use spotsne_formats::text::remove_formula_guard;
use spotsne_runtime::{FileBindings, InputFile};

use super::catalogue::{INPUT_NAME, SOURCE_FILE};
use super::options::FigureSettings;

/// Returns the files in the column `source_file`, or none if the figure needs only the embeddings' own columns.
pub fn find_source_files(
    files: &mut FileBindings,
    embeddings: &[&Path],
    settings: &FigureSettings,
) -> Result<Vec<InputFile>> {
    let mut paths = BTreeSet::new();
    for &embedding in embeddings {
        // FCS and AnnData files hold their markers.
        if embedding.is_dir() || spotsne_store::is_url(embedding) && embedding.extension().is_none_or(|it| it == "zarr")
        {
            return Ok(Vec::new());
        }
        let input = TableInput::from(Arc::<dyn Source>::from(files.open_client_input(embedding)?));
        if !matches!(Format::detect(&input)?, Format::Text | Format::Parquet) {
            return Ok(Vec::new());
        }
        let file = table::open(input, &TableSpec::for_coordinates(0))?;
        let find_column = |name: &str| file.get_layout().columns.iter().position(|column| column.name == name);
        let needs_source = settings.shows_all_markers()
            || settings.iter_terms().any(|term| term != INPUT_NAME && find_column(term).is_none());
        let Some(column) = find_column(SOURCE_FILE).filter(|_| needs_source) else { return Ok(Vec::new()) };

        let (offsets, mut previous) = (file.find_split_offsets()?, Vec::new());
        let projection = Projection { numbers: Vec::new(), metadata: vec![column] };
        file.read(offsets[0]..offsets[offsets.len() - 1], &projection, &mut |batch| {
            for name in (0..batch.row_count).map(|row| batch.metadata[0].get(row)) {
                if name != previous && !name.is_empty() {
                    paths.insert(PathBuf::from(remove_formula_guard(&String::from_utf8_lossy(name))));
                    previous = name.to_vec();
                }
            }
            ControlFlow::Continue(())
        })?;
        if let Some(path) = paths.iter().find(|path| !spotsne_store::is_url(path) && !path.exists()) {
            let message = format!("the markers of {} are in {path:?}, which does not exist", embedding.display());
            return Err(Error::bad_input(message).with_hint(
                "name the embedded files with --source, or give --colour-by only columns that the embedding has",
            ));
        }
    }
    Ok(paths.into_iter().map(InputFile::Path).collect())
}
