//! `spotsne plot`, on a small study whose figures are known.

mod figures;
mod inputs;
mod page;

use std::fmt::Write;
use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use spotsne_simd::random::Random;

use crate::support::TestDirectory;

const FILE_ROW_COUNT: usize = 600;
const MARKERS: [&str; 3] = ["170Er_CD3", "145Nd_CD4", "142Nd_CD19"];
/// The ion counts of each marker in each cluster. CD4 is absent, dim and bright.
const CLUSTER_COUNTS: [[f64; 3]; 3] = [[1000.0, 0.5, 0.5], [0.5, 30.0, 1000.0], [1000.0, 1000.0, 0.5]];
/// With these flags the clusters, which lie at -1, 0 and 1 on both axes, cover [`CLUSTER_PIXELS`].
const PANEL_FLAGS: &str = "--size 200 --point-size 20";
const CLUSTER_PIXELS: [[usize; 2]; 3] = [[15, 185], [100, 100], [185, 15]];
/// Viridis at 0, 0.41 and 1. asinh(30 / 5) is 0.41 of the way from asinh(0.5 / 5) to asinh(1000 / 5).
const ABSENT_COLOUR: [u8; 3] = [68, 1, 84];
const DIM_COLOUR: [u8; 3] = [41, 122, 142];
const BRIGHT_COLOUR: [u8; 3] = [253, 231, 37];

/// The first file has the clusters in the ratio 1:1:1, and the second 3:1:0.
fn get_cluster(file: usize, row: usize) -> usize {
    if file == 0 { row % 3 } else { usize::from(row / 2 % 4 == 1) }
}

/// Writes `samples/a.csv`, `samples/b.csv`, and `map.csv`, an embedding of their even rows.
fn create_study() -> TestDirectory {
    let (directory, mut random) = (TestDirectory::new(), Random::new(1, 0));
    let mut embedding = "tsne1,tsne2,leiden,condition,source_file,source_row\n".to_owned();
    for (file, (path, condition)) in [("samples/a.csv", "control"), ("samples/b.csv", "treated")].iter().enumerate() {
        let mut table = format!("{},batch\n", MARKERS.join(","));
        for row in 0..FILE_ROW_COUNT {
            let cluster = get_cluster(file, row);
            let [cd3, cd4, cd19] = CLUSTER_COUNTS[cluster].map(|count| count * (1.0 + 0.02 * random.uniform()));
            writeln!(table, "{cd3:.3},{cd4:.3},{cd19:.3},run{file}").unwrap();
            if row % 2 == 0 {
                let position = cluster as f64 - 1.0;
                writeln!(embedding, "{position},{position},{cluster},{condition},{path},{row}").unwrap();
            }
        }
        directory.write_file(path, table);
    }
    directory.write_file("map.csv", embedding);
    directory
}

struct Bitmap {
    width: usize,
    pixels: Vec<u8>,
}

impl Bitmap {
    fn decode_png(bytes: Vec<u8>) -> Self {
        let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        Self { width: reader.next_frame(&mut pixels).unwrap().width as usize, pixels }
    }

    fn get_cluster_colours(&self) -> [[u8; 3]; 3] {
        CLUSTER_PIXELS.map(|[x, y]| self.pixels.as_chunks().0[y * self.width + x])
    }
}

/// The elements of an SVG file, in order.
struct Figure {
    panels: Vec<Bitmap>,
    texts: Vec<String>,
    /// The width and colour of each.
    rects: Vec<(f64, [u8; 3])>,
}

#[track_caller]
fn draw_figure(directory: &TestDirectory, args: &str) -> Figure {
    directory.run_expect_success(&format!("plot {args} -o figure.svg"));
    let text = directory.read_text("figure.svg");
    let document = roxmltree::Document::parse(&text).unwrap();
    let find_elements = |name| document.descendants().filter(move |node| node.tag_name().name() == name);
    let decode_panel = |node: roxmltree::Node| {
        let url = node.attribute(("http://www.w3.org/1999/xlink", "href")).unwrap();
        Bitmap::decode_png(BASE64_STANDARD.decode(url.strip_prefix("data:image/png;base64,").unwrap()).unwrap())
    };
    let parse_rect = |node: roxmltree::Node| {
        let [_, colour @ ..] = u32::from_str_radix(node.attribute("fill")?.strip_prefix('#')?, 16).ok()?.to_be_bytes();
        Some((node.attribute("width")?.parse().ok()?, colour))
    };
    let texts = find_elements("text").filter(|node| !node.has_attribute("stroke"));
    Figure {
        panels: find_elements("image").map(decode_panel).collect(),
        texts: texts.map(|node| node.text().unwrap().to_owned()).collect(),
        rects: find_elements("rect").skip(1).filter_map(parse_rect).collect(),
    }
}

#[track_caller]
fn assert_colours_near(actual: &[[u8; 3]], expected: &[[u8; 3]]) {
    let is_near = |(a, b): (&u8, &u8)| a.abs_diff(*b) <= 6;
    let are_near =
        actual.len() == expected.len() && actual.as_flattened().iter().zip(expected.as_flattened()).all(is_near);
    assert!(are_near, "expected {expected:?}, got {actual:?}");
}

#[test]
fn documented_commands_succeed() {
    let directory = create_study();
    directory.write_file("decoded/spots.csv", "Gene,y,x,score\nGad1,1.5,2.5,0.5\nSst,9.5,4.5,0.7\n");
    let commands = include_str!("../../../docs/plots.md").lines().filter_map(|line| line.strip_prefix("spotsne "));
    assert!(commands.clone().count() >= 5);
    commands.for_each(|command| _ = directory.run_expect_success(&command.replace('\'', "")));
}
