use std::fs;
use std::io::Cursor;

use ndarray::{Array5, ArrayViewD, s};
use spotsne_core::BytesSource;
use tempfile::TempDir;
use tiff::encoder::{Compression, TiffEncoder, colortype};

use super::*;
use crate::image::LocalFiles;
use crate::npy;

const SHAPE: TileShape =
    TileShape { round_count: 3, channel_count: 2, plane_count: 4, height: 21, width: 19, has_anchor: false };

/// Returns a 5D array of distinct values.
fn create_stack() -> Array5<u16> {
    Array5::from_shape_vec([3, 2, 4, 21, 19], (0..3 * 2 * 4 * 21 * 19).collect()).unwrap()
}

fn encode_npy(values: ArrayViewD<u16>) -> Vec<u8> {
    let shape: Vec<u64> = values.shape().iter().map(|&extent| extent as u64).collect();
    npy::encode_array(&shape, &values.iter().copied().collect::<Vec<_>>())
}

fn encode_tiff(values: ArrayViewD<u16>, compression: Compression) -> Vec<u8> {
    let &[.., height, width] = values.shape() else { unreachable!() };
    let mut file = Cursor::new(Vec::new());
    let mut encoder = TiffEncoder::new(&mut file).unwrap().with_compression(compression);
    for page in values.iter().copied().collect::<Vec<_>>().chunks(height * width) {
        let mut image = encoder.new_image::<colortype::Gray16>(width as u32, height as u32).unwrap();
        image.rows_per_strip(8).unwrap();
        image.write_data(page).unwrap();
    }
    file.into_inner()
}

struct ExperimentFixture(TempDir);

impl ExperimentFixture {
    fn new() -> ExperimentFixture {
        let fixture = ExperimentFixture(TempDir::new().unwrap());
        fixture.write_file("codes.txt", "Sst 010\nVip 110\n");
        fixture
    }

    fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn open_first_tile(&self, text: &str) -> Result<Tile> {
        let files: Arc<dyn Files> = Arc::new(LocalFiles(self.0.path().into()));
        let experiment =
            Experiment::read_manifest(&BytesSource::new("experiment.toml", format!("codebook = 'codes.txt'\n{text}")))?;
        experiment.validate_files(&files)?;
        assert!(experiment.list_paths().iter().all(|path| self.0.path().join(path).exists()));
        experiment.open_tile(0, &files)
    }

    fn assert_tile_equals_stack(&self, text: &str) {
        let (tile, stack) = (self.open_first_tile(text).unwrap(), create_stack());
        assert_eq!(tile.shape, SHAPE, "{text}");
        for (round, channel, z) in ndarray::indices((3, 2, 4)) {
            for rows in [0..21, 5..18, 20..21] {
                let mut actual = vec![0.0; rows.len() * 19];
                tile.read_rows(round, channel, z, rows.clone(), &mut actual).unwrap();
                assert!(
                    stack.slice(s![round, channel, z, rows, ..]).iter().map(|&value| f32::from(value)).eq(actual),
                    "{text}"
                );
            }
            for (rows, columns) in [(3..20, 4..11), (0..1, 18..19), (2..9, 5..5)] {
                let mut actual = vec![0.0; rows.len() * columns.len()];
                tile.read_window(round, channel, z, rows.clone(), columns.clone(), &mut actual).unwrap();
                let expected = stack.slice(s![round, channel, z, rows, columns]);
                assert!(expected.iter().map(|&value| f32::from(value)).eq(actual), "{text}");
            }
        }
    }
}

#[test]
fn all_axis_orders_yield_equal_planes() {
    let fixture = ExperimentFixture::new();
    let orders = ndarray::indices([5; 5]).into_iter().map(|(a, b, c, d, e)| [a, b, c, d, e]);
    for order in orders.filter(|order| (0..5).all(|axis| order.contains(&axis))) {
        let axes: String = order.iter().map(|&axis| &"rczyx"[axis..=axis]).collect();
        fixture.write_file("tile.npy", encode_npy(create_stack().permuted_axes(order).into_dyn().view()));
        fixture.assert_tile_equals_stack(&format!("axes = '{axes}'\n[[tiles]]\npath = 'tile.npy'"));
    }
}

#[test]
fn multipage_and_per_plane_tiffs_yield_equal_planes() {
    let (fixture, stack) = (ExperimentFixture::new(), create_stack());
    for compression in [Compression::Uncompressed, Compression::Lzw] {
        fixture.write_file("all.tif", encode_tiff(stack.view().permuted_axes([0, 2, 1, 3, 4]).into_dyn(), compression));
        fixture.assert_tile_equals_stack("axes = 'rzcyx'\nchannels = 2\n[[tiles]]\npath = 'all.tif'");
        for (round, channel, z) in ndarray::indices((3, 2, 4)) {
            let name = format!("r{}_{}", round + 1, ["FITC", "Cy3"][channel]);
            fixture.write_file(
                &format!("{name}.tif"),
                encode_tiff(stack.slice(s![round, channel, .., .., ..]).into_dyn(), compression),
            );
            fixture.write_file(
                &format!("{name}_{z}.tif"),
                encode_tiff(stack.slice(s![round, channel, z, .., ..]).into_dyn(), compression),
            );
        }
        let lists = "rounds = [1, 2, 3]\nchannels = ['FITC', 'Cy3']\nplanes = 4\n[[tiles]]";
        fixture.assert_tile_equals_stack(&format!("{lists}\npath = 'r{{round}}_{{channel}}.tif'"));
        fixture
            .assert_tile_equals_stack(&format!("axes = 'rczyx'\n{lists}\npath = 'r{{round}}_{{channel}}_{{z}}.tif'"));
    }
}

#[test]
fn offset_is_subtracted_from_selected_channels_and_anchor() {
    let (fixture, stack) = (ExperimentFixture::new(), create_stack());
    fixture.write_file("tile.npy", encode_npy(stack.slice(s![.., 0, .., .., ..]).into_dyn()));
    fixture.write_file("anchor.npy", encode_npy(stack.slice(s![0, 1, 0, .., ..]).into_dyn()));
    let settings = "axes = 'rcyx'\nuse_channels = [3, 1]\nfiltered = true\noffset = 15000";
    let tile =
        fixture.open_first_tile(&format!("{settings}\n[[tiles]]\npath = 'tile.npy'\nanchor = 'anchor.npy'")).unwrap();
    assert_eq!(tile.shape, TileShape { plane_count: 1, has_anchor: true, ..SHAPE });
    let mut row = [0.0; 19];
    tile.read_rows(2, 0, 0, 7..8, &mut row).unwrap();
    assert_eq!(row[5], f32::from(stack[[2, 0, 3, 7, 5]]) - 15000.0);
    tile.read_anchor(0, 7..8, &mut row).unwrap();
    assert_eq!(row[5], f32::from(stack[[0, 1, 0, 7, 5]]) - 15000.0);
    tile.read_anchor_window(0, 7..9, 5..6, &mut row[..2]).unwrap();
    assert_eq!(row[1], f32::from(stack[[0, 1, 0, 8, 5]]) - 15000.0);
}

#[test]
fn each_image_reports_its_own_sample_type() {
    let fixture = ExperimentFixture::new();
    fixture.write_file("0.npy", npy::encode_array(&[2, 3, 4], &[0u16; 24]));
    fixture.write_file("1.npy", npy::encode_array(&[2, 3, 4], &[0u8; 24]));
    fixture.write_file("2.npy", npy::encode_array(&[2, 3, 4], &[0i32; 24]));
    fixture.write_file("anchor.npy", npy::encode_array(&[3, 4], &[0f32; 12]));
    let tile = fixture.open_first_tile("rounds = 3\n[[tiles]]\npath = '{round}.npy'\nanchor = 'anchor.npy'").unwrap();
    let types = (0..3).map(|round| tile.get_sample_type(round, 1).unwrap()).chain(tile.get_anchor_sample_type());
    let actual: Vec<_> = types.map(|sample_type| format!("{sample_type} {:?}", sample_type.get_max_value())).collect();
    assert_eq!(actual, ["uint16 Some(65535.0)", "uint8 Some(255.0)", "int32 Some(2147483647.0)", "float32 None"]);
}

#[test]
fn pages_are_not_guessed_to_be_channels_against_their_metadata() {
    let (fixture, stack) = (ExperimentFixture::new(), create_stack());
    let write_rounds = |description: &str| {
        for (round, values) in stack.outer_iter().enumerate() {
            let mut file = Cursor::new(Vec::new());
            let mut encoder = TiffEncoder::new(&mut file).unwrap();
            for page in values.as_slice().unwrap().chunks(21 * 19) {
                let mut image = encoder.new_image::<colortype::Gray16>(19, 21).unwrap();
                image.encoder().write_tag(tiff::tags::Tag::ImageDescription, description).unwrap();
                image.write_data(page).unwrap();
            }
            fixture.write_file(&format!("{round}.tif"), file.into_inner());
        }
    };
    let manifest = "rounds = 3\n[[tiles]]\npath = '{round}.tif'";
    for (description, expected) in [
        ("<OME><BinaryOnly MetadataFile='set.ome'/></OME>", "its OME-XML is in set.ome"),
        (r#"{"shape": [4, 21, 19]}"#, "it has 2 series"),
    ] {
        write_rounds(description);
        let message = fixture.open_first_tile(manifest).err().expect(expected).message;
        assert!(message.contains(expected), "{message}");
        fixture.assert_tile_equals_stack(&format!("axes = 'rczyx'\nchannels = 2\n{manifest}"));
    }
}

#[test]
fn validation_rejects_invalid_experiments_from_headers() {
    let (fixture, stack) = (ExperimentFixture::new(), create_stack());
    fixture.write_file("a.npy", encode_npy(stack.view().into_dyn()));
    fixture.write_file("narrow.npy", encode_npy(stack.slice(s![.., .., .., .., 1..]).into_dyn()));
    fixture.write_file("two.npy", encode_npy(stack.slice(s![1.., .., .., .., ..]).into_dyn()));
    fixture.write_file("0.npy", encode_npy(stack.slice(s![0, .., .., .., ..]).into_dyn()));
    fixture.write_file("1.npy", encode_npy(stack.slice(s![1, .., .., .., ..]).into_dyn()));
    fixture.write_file("truncated.tif", &encode_tiff(stack.view().into_dyn(), Compression::Uncompressed)[..5000]);
    let tile = |path: &str, y: u32| format!("\n[[tiles]]\npath = '{path}'\norigin = [{y}, 0.5]");
    let cases = [
        (
            "axes = 'rczyx'",
            tile("a.npy", 0) + &tile("narrow.npy", 9),
            "narrow.npy: the tile has 3 rounds and 2 channels of 21 x 18",
        ),
        ("axes = 'rczyx'", tile("two.npy", 0), "the codes have 3 rounds, but two.npy has 2"),
        ("axes = 'rczyx'\nrounds = 3", tile("{round}.npy", 0), "2.npy: file or Zarr array not found"),
        ("axes = 'rczyx'", tile("truncated.tif", 0), "truncated.tif: it ends too early"),
        ("axes = 'rczyx'", tile("a.npy", 0) + &tile("two.npy", 0), "the same `origin`"),
        ("axes = 'rczyx'", tile("a.npy", 0) + &tile("./b/..//a.npy", 9), "a.npy is listed at two origins"),
        ("rounds = 4096\nchannels = 1200", tile("{round}_{channel}.npy", 0), "at most 4096, got 4096 x 1200"),
        ("axes = 'rczyx'\nuse_channels = [1]", tile("a.npy", 0), "Sst uses channel 1"),
        ("axes = 'rczyx'\nfiltered = true", tile("a.npy", 0), "an unsigned data type"),
        ("axes = 'rcyx'", tile("a.npy", 0), "does not match axes = \"rcyx\""),
        ("", tile("a.npy", 0), "cannot infer the axes of shape [3, 2, 4, 21, 19]"),
        ("", tile("{round}.npy", 0), "`rounds` is not set"),
        ("axes =\u{a0}'rczyx'\rrounds = 3", tile("a.npy", 0), "line 2 (axes =\u{a0}'rczyx')"),
        ("pixelsize = 0.2", tile("a.npy", 0), "line 2 (pixelsize = 0.2): unknown field `pixelsize`"),
    ];
    for (settings, tiles, expected) in cases {
        let message = fixture.open_first_tile(&format!("{settings}{tiles}")).err().expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}
