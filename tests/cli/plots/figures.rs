//! The contents of scatter grids, heat maps and abundances.

use std::fmt::Write;

use super::*;

const GREY: [u8; 3] = [229, 232, 237];
const CLUSTER_COLOURS: [[u8; 3]; 3] = [[0x2f, 0x6f, 0xd0], [0xf0, 0x8a, 0x24], [0x23, 0xa0, 0x6b]];

#[test]
fn markers_are_coloured_on_the_transformed_scale() {
    let directory = create_study();
    let figure =
        draw_figure(&directory, &format!("map.csv --colour-by CD4,cd3,leiden {PANEL_FLAGS} --report run.json"));
    assert_colours_near(&figure.panels[0].get_cluster_colours(), &[ABSENT_COLOUR, DIM_COLOUR, BRIGHT_COLOUR]);
    assert_colours_near(&figure.panels[1].get_cluster_colours(), &[BRIGHT_COLOUR, ABSENT_COLOUR, BRIGHT_COLOUR]);
    assert_eq!(figure.panels[2].get_cluster_colours(), CLUSTER_COLOURS);
    assert!(figure.texts.join("|").contains("arcsinh(x / 5)|leiden|0|1|2|tsne1|tsne2|n = 600"), "{:?}", figure.texts);
    let variable = &directory.read_json("run.json")["variables"][0];
    assert!(variable["name"] == "CD4" && (variable["range"][1].as_f64().unwrap() - 204f64.asinh()).abs() < 0.01);

    let linear = draw_figure(&directory, &format!("map.csv --colour-by CD4 --arcsinh 0 {PANEL_FLAGS}"));
    assert_colours_near(&linear.panels[0].get_cluster_colours()[1..], &[[69, 11, 93], BRIGHT_COLOUR]);
}

#[test]
fn facet_shows_its_own_rows_over_the_others_in_grey() {
    let directory = create_study();
    // The first is a column of the embedding, and the second of its source.
    for (facet, title) in [("condition", "CD4 · treated"), ("batch", "CD4 · run1"), ("source_file", "CD4 · b.csv")] {
        let figure =
            draw_figure(&directory, &format!("map.csv --colour-by CD4,leiden --facet-by {facet} {PANEL_FLAGS}"));
        let colours = Vec::from_iter(figure.panels.iter().map(Bitmap::get_cluster_colours));
        assert_colours_near(&colours[0], &[ABSENT_COLOUR, DIM_COLOUR, BRIGHT_COLOUR]);
        assert_colours_near(&colours[1], &[ABSENT_COLOUR, DIM_COLOUR, GREY]);
        assert_eq!(colours[2..], [CLUSTER_COLOURS, [CLUSTER_COLOURS[0], CLUSTER_COLOURS[1], GREY]]);
        assert_eq!(figure.texts[1], title);
    }
}

#[test]
fn only_separate_classes_are_labelled_and_legends_sort_numerically() {
    let directory = TestDirectory::new();
    let mut table = "tsne1,tsne2,region,sample\n".to_owned();
    (0..1200).for_each(|row| writeln!(table, "{},0,r{0},s{}", row % 12, row / 100).unwrap());
    directory.write_file("map.csv", table);
    let list_names = |args: &str, initial: char| {
        let texts = draw_figure(&directory, &format!("map.csv --size 100 --colour-by {args}")).texts;
        Vec::from_iter(texts.into_iter().filter_map(|text| text.strip_prefix(initial)?.parse::<u32>().ok()))
    };
    let count_halos = || directory.read_text("figure.svg").matches("stroke='#ffffff'").count();
    assert_eq!((list_names("region", 'r'), count_halos()), (Vec::from_iter(0..12), 12));
    assert_eq!((list_names("region --no-labels", 'r'), count_halos()), (Vec::from_iter(0..12), 0));
    assert_eq!((list_names("sample", 's'), count_halos()), (Vec::from_iter(0..12), 0));

    directory.write_file("map.csv", directory.read_text("map.csv").replace(",0,r", ",0,CD8+ effector memory T cell "));
    let texts = draw_figure(&directory, "map.csv --size 100 --colour-by region").texts;
    assert_eq!([&texts[1], &texts[12], &texts[13]], ["1", "12", "1: CD8+ effector memory T cell 0"]);
}

#[test]
fn heat_map_shows_scaled_medians_and_cluster_sizes() {
    let directory = create_study();
    // A mean would follow these outliers, which are a third of cluster 0 in the first file.
    let table = directory.read_text("samples/a.csv");
    let lines = table.lines().enumerate().map(|(line, text)| if line % 9 == 1 { "1000,1000,0.5,run0" } else { text });
    directory.write_file("samples/a.csv", Vec::from_iter(lines).join("\n"));
    let figure = draw_figure(&directory, "map.csv --kind heatmap --colour-by CD4,CD19");
    let cells = Vec::from_iter(figure.rects.iter().filter(|rect| rect.0 == 42.0).map(|rect| rect.1));
    assert_colours_near(
        &cells,
        &[ABSENT_COLOUR, ABSENT_COLOUR, DIM_COLOUR, BRIGHT_COLOUR, BRIGHT_COLOUR, ABSENT_COLOUR],
    );
    assert_eq!(figure.texts[..9], ["leiden", "0", "54.2%", "1", "29.2%", "2", "16.7%", "CD4", "CD19"]);
}

#[test]
fn abundances_are_each_samples_fractions() {
    let figure = draw_figure(&create_study(), "map.csv --kind abundance --facet-by condition");
    let [first, second, third] = CLUSTER_COLOURS;
    assert_eq!(figure.rects[..5], [(400.0, first), (400.0, second), (400.0, third), (900.0, first), (300.0, second)]);
    assert!(figure.texts.join("|").contains("n = 300|condition: treated|b.csv|"), "{:?}", figure.texts);
}

#[test]
fn markup_in_labels_stays_text() {
    let directory = TestDirectory::new();
    directory.write_file("map.csv", "tsne1,tsne2,<b>\n0,0,</text>&amp;\n1,1,a\u{1}\u{ffff}b\n2,2,'=1+1\n3,3,\n");
    let texts = draw_figure(&directory, "map.csv --colour-by <b> --size 100").texts;
    assert_eq!(texts[..5], ["<b>", "=1+1", "</text>&amp;", "a  b", "no value"]);
}

#[test]
fn png_is_bit_identical_across_threads_and_workers() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
    let mut table = "tsne1,tsne2,level,class\n".to_owned();
    for row in 0..70_000 {
        writeln!(table, "{:.2},{:.2},{:.2},c{}", random.normal(), random.normal(), random.normal(), row % 5).unwrap();
    }
    directory.write_file("map.csv", table);
    let [first, second] = ["--threads 1", "--workers 2 --threads 4"].map(|flags| {
        directory.run_expect_success(&format!("plot map.csv --colour-by level,class --size 200 -o figure.png {flags}"));
        directory.read_bytes("figure.png")
    });
    assert!(first == second);
    let bitmap = Bitmap::decode_png(first);
    assert!(bitmap.pixels.as_chunks::<3>().0.iter().filter(|&&pixel| pixel == CLUSTER_COLOURS[1]).count() > 1000);
}
