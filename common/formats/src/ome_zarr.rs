//! Encodes a 5D image as OME-Zarr 0.5: uncompressed float32, in full-width chunks of one plane.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

const ARRAY_PATH: &str = "0";
const AXES: [(&str, &str); 5] = [("t", "time"), ("c", "channel"), ("z", "space"), ("y", "space"), ("x", "space")];
const CHANNEL_COLOURS: [&str; 7] = ["FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00", "FFFFFF"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OmeZarrImage {
    /// Lengths of the round, channel, z, y and x axes. Rounds are stored as the time axis.
    pub shape: [usize; 5],
    pub channel_names: Vec<String>,
    /// Position of the first pixel as `[y, x, z]`, in pixels.
    pub origin: [f64; 3],
    /// Pixel width in micrometres.
    pub pixel_size: Option<f64>,
    pub chunk_height: usize,
    /// The values that viewers initially show as black and as the channel's colour.
    pub display_range: [f32; 2],
}

impl OmeZarrImage {
    /// Returns the name, relative to the image's directory, and the contents of each metadata file.
    pub fn encode_metadata(&self) -> Vec<(String, Vec<u8>)> {
        let array = json!({
            "zarr_format": 3, "node_type": "array", "shape": self.shape, "data_type": "float32", "fill_value": 0.0,
            "chunk_grid": {
                "name": "regular", "configuration": {"chunk_shape": [1, 1, 1, self.chunk_height, self.shape[4]]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "dimension_names": AXES.map(|axis| axis.0),
        });
        let ome =
            json!({"version": "0.5", "multiscales": [self.describe_multiscale()], "omero": self.describe_channels()});
        let group = json!({"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome}});
        let files = [("zarr.json".to_owned(), group), (format!("{ARRAY_PATH}/zarr.json"), array)];
        files.into_iter().map(|(name, metadata)| (name, format!("{metadata:#}\n").into_bytes())).collect()
    }

    /// Returns the relative name of the chunk that starts at row `chunk_index * chunk_height` of a plane.
    pub fn get_chunk_name(&self, [round, channel, z]: [usize; 3], chunk_index: usize) -> String {
        format!("{ARRAY_PATH}/c/{round}/{channel}/{z}/{chunk_index}/0")
    }

    /// Returns the relative name and the contents of a chunk. `values` has its rows that are within the image.
    pub fn encode_chunk(&self, plane: [usize; 3], chunk_index: usize, values: &[f32]) -> (String, Vec<u8>) {
        let [.., height, width] = self.shape;
        assert_eq!(values.len(), self.chunk_height.min(height - chunk_index * self.chunk_height) * width);
        let mut bytes = vec![0; self.chunk_height * width * size_of::<f32>()];
        bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(word, value)| *word = value.to_le_bytes());
        (self.get_chunk_name(plane, chunk_index), bytes)
    }

    /// The z axis has no unit, since the distance between planes is not known.
    fn describe_multiscale(&self) -> Json {
        let axes = AXES.map(|(name, axis_type)| match (name, self.pixel_size) {
            ("y" | "x", Some(_)) => json!({"name": name, "type": axis_type, "unit": "micrometer"}),
            _ => json!({"name": name, "type": axis_type}),
        });
        let (size, [y, x, z]) = (self.pixel_size.unwrap_or(1.0), self.origin);
        let transforms = json!([
            {"type": "scale", "scale": [1.0, 1.0, 1.0, size, size]},
            {"type": "translation", "translation": [0.0, 0.0, z, y * size, x * size]},
        ]);
        json!({"axes": axes, "datasets": [{"path": ARRAY_PATH, "coordinateTransformations": transforms}]})
    }

    fn describe_channels(&self) -> Json {
        let [start, end] = self.display_range;
        let window = json!({"min": start, "max": end, "start": start, "end": end});
        let channels = self.channel_names.iter().zip(CHANNEL_COLOURS.iter().cycle());
        let describe_channel =
            |(name, colour)| json!({"label": name, "color": colour, "active": true, "window": window});
        json!({"channels": channels.map(describe_channel).collect::<Json>()})
    }
}

#[cfg(all(test, feature = "zarr"))]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::*;
    use crate::image::{Files, Image, LocalFiles, Plane};

    #[test]
    fn written_image_is_read_back_with_its_axes() {
        let image = OmeZarrImage {
            shape: [2, 3, 2, 7, 5],
            channel_names: ["A", "C\"", "G"].map(String::from).into(),
            origin: [10.0, -4.5, 2.0],
            pixel_size: Some(0.5),
            chunk_height: 3,
            display_range: [0.0, 400.0],
        };
        let create_plane = |[round, channel, z]: [usize; 3]| -> Vec<f32> {
            (0..35).map(|pixel| (((round * 3 + channel) * 2 + z) * 35 + pixel) as f32 - 0.25).collect()
        };
        let planes = || ndarray::indices((2, 3, 2)).into_iter().map(<[usize; 3]>::from);
        let mut files = image.encode_metadata();
        for plane in planes() {
            files.extend(
                create_plane(plane).chunks(15).zip(0..).map(|(rows, index)| image.encode_chunk(plane, index, rows)),
            );
        }
        let directory = tempfile::TempDir::new().unwrap();
        for (name, bytes) in &files {
            let path = directory.path().join("tile.ome.zarr").join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
        }

        let local_files: Arc<dyn Files> = Arc::new(LocalFiles(directory.path().into()));
        let read = Image::open(&local_files, "tile.ome.zarr").unwrap();
        assert_eq!((&read.shape[..], read.axes.as_deref()), (&image.shape[..], Some("rczyx")));
        for plane in planes() {
            let mut values = vec![0.0; 35];
            read.read_rows(&Plane { y_axis: 3, x_axis: 4, index: [&plane[..], &[0, 0]].concat() }, 0..7, &mut values)
                .unwrap();
            assert_eq!(values, create_plane(plane));
        }
        let group: Json = serde_json::from_slice(&files[0].1).unwrap();
        let transforms = &group["attributes"]["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"];
        assert_eq!(transforms[1]["translation"], json!([0.0, 0.0, 2.0, 5.0, -2.25]));
    }
}
