//! Describes the inputs of decoding: images, experiments and codebooks.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use spotsne_core::Result;
use spotsne_formats::codebook::Codebook;
use spotsne_formats::experiment::Experiment;
use spotsne_formats::image::{Files, Image, LocalFiles};
use spotsne_formats::labels::Labels;
use spotsne_formats::npy;
use spotsne_formats::table::split_name;
use spotsne_runtime::FileBindings;

/// Returns `None` for a table.
pub fn describe_file(path: &Path, is_codebook: bool) -> Result<Option<Value>> {
    let (name, input) = (path.to_string_lossy(), FileBindings::default().resolve_input(path));
    let (stem, extension) = split_name(&name);
    let working_directory: Arc<dyn Files> = Arc::new(LocalFiles(".".into()));
    let is_image = match extension.as_str() {
        "tif" | "tiff" | "btf" | "png" | "zarr" => true,
        "npy" => npy::Header::read(&*input.open()?)?.shape.len() > 2,
        _ => ["zarr.json", ".zarray", ".zgroup"].iter().any(|metadata| path.join(metadata).exists()),
    };
    Ok(Some(if is_image {
        let Image { shape, axes, data_type, .. } = Image::open(&working_directory, &name)?;
        json!({"kind": "image", "shape": shape, "axes": axes, "type": format!("{:?}", data_type.kind).to_lowercase()})
    } else if extension == "npz" {
        json!({"kind": "label image", "shape": Labels::open(&working_directory, &name)?.shape[1..]})
    } else if extension == "toml" {
        let experiment = Experiment::read_manifest(&*input.open()?)?;
        let directory: Arc<dyn Files> = Arc::new(LocalFiles(path.parent().unwrap_or(path).to_owned()));
        let (codebook, shape) = experiment.validate_files(&directory)?;
        json!({
            "kind": "experiment", "tiles": experiment.tiles.len(), "rounds": shape.round_count,
            "channels": experiment.get_channel_names(shape.channel_count), "planes": shape.plane_count,
            "height": shape.height, "width": shape.width, "anchor": shape.has_anchor,
            "filtered": experiment.is_filtered, "genes": codebook.gene_names.len(), "notices": codebook.notices,
        })
    } else if is_codebook || extension == "json" || stem.to_lowercase().contains("codebook") {
        let codebook = Codebook::read_source(&*input.open()?, None)?;
        let channel_count = codebook.find_max_channel().0 + 1;
        let Codebook { gene_names, round_count, notices, .. } = codebook;
        json!({
            "kind": "codebook", "genes": gene_names.len(), "rounds": round_count, "channels": channel_count,
            "names": gene_names, "notices": notices,
        })
    } else {
        return Ok(None);
    }))
}
