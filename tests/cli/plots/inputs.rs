//! The formats that `plot` reads, its join with the source, and its errors.

use std::fmt::Write;
use std::fs;

use super::*;

#[test]
fn join_survives_sorted_rows_moved_sources_and_bad_rows() {
    let directory = create_study();
    let embedding = directory.read_text("map.csv");
    let mut lines = Vec::from_iter(embedding.lines());
    lines[1..].sort_by_key(|line| line.bytes().rev().collect::<Vec<_>>());
    directory.write_file("map.csv", lines.join("\n"));
    let table = directory.read_text("samples/a.csv");
    let lines = table.lines().enumerate().map(|(line, text)| if line % 50 == 5 { "1,NA,1,run0" } else { text });
    directory.write_file("samples/a.csv", Vec::from_iter(lines).join("\n"));
    fs::rename(directory.get_path("samples"), directory.get_path("moved")).unwrap();

    directory.assert_error_contains("plot map.csv --colour-by CD4 -o a.png", "\"samples/a.csv\", which does not exist");
    let figure =
        draw_figure(&directory, &format!("map.csv --colour-by CD4 --source moved/b.csv moved/a.csv {PANEL_FLAGS}"));
    assert_colours_near(&figure.panels[0].get_cluster_colours(), &[ABSENT_COLOUR, DIM_COLOUR, BRIGHT_COLOUR]);
    // The embedding's own columns need no source.
    assert_eq!(draw_figure(&directory, "map.csv --facet-by condition --size 100").panels.len(), 2);
}

#[test]
fn every_output_format_of_embed_gives_the_same_panel() {
    let directory = create_study();
    let draw_panel = |output: &str, flags: &str| {
        directory.run_expect_success(&format!("embed samples --iterations 4 -o {output}"));
        draw_figure(&directory, &format!("{output} --colour-by CD4 --size 100 {flags}")).panels.remove(0).pixels
    };
    let expected = draw_panel("out.csv", "");
    for (output, flags) in [("out.parquet", ""), ("out.npy", "--source samples"), ("out.fcs", ""), ("out.h5ad", "")] {
        assert!(draw_panel(output, flags) == expected, "{output}");
    }
}

#[test]
fn gene_is_normalised_by_the_total_of_all_genes() {
    let directory = TestDirectory::new();
    let mut table = "cell,y,x,area,spots,Gad1,Sst,Vip\n".to_owned();
    for cell in 0..90 {
        // Gad1 has one count in every cell, of totals 5, 10 and 20.
        let (position, total) = (cell % 3, 5 << (cell % 3));
        writeln!(table, "{},{},{position},50,{total},1,{},2", cell + 1, 2 - position, total - 3).unwrap();
    }
    directory.write_file("cells.csv", table);
    let figure = draw_figure(&directory, &format!("cells.csv --colour-by Gad1 {PANEL_FLAGS} --report run.json"));
    // y runs down, so the row with the lowest x and the highest y is at the bottom left.
    assert_colours_near(&figure.panels[0].get_cluster_colours(), &[BRIGHT_COLOUR, DIM_COLOUR, ABSENT_COLOUR]);
    let range = &directory.read_json("run.json")["variables"][0]["range"];
    for (actual, expected) in range.as_array().unwrap().iter().zip([0.5f64.ln_1p(), 2f64.ln_1p()]) {
        assert!((actual.as_f64().unwrap() - expected).abs() < 1e-6, "{range}");
    }
}

#[test]
fn copied_marker_is_transformed_with_its_source_and_reported_without() {
    let directory = create_study();
    directory.run_expect_success("embed samples/a.csv --iterations 4 --label CD4 -o one.csv");
    let plot_marker = |flags: &str| {
        let args = format!("plot one.csv --colour-by CD4 --size 100 -o a.png --report run.json {flags}");
        let is_reported = directory.run_expect_success(&args).stderr.contains("shown on a linear scale");
        (directory.read_json("run.json")["variables"][0]["transform"].as_str().unwrap().to_owned(), is_reported)
    };
    assert_eq!(plot_marker("--source samples/a.csv"), ("arcsinh(x / 5)".to_owned(), false));
    directory.write_file("one.csv", directory.read_text("one.csv").replace("145Nd_", ""));
    assert_eq!(plot_marker(""), (String::new(), true));
    assert_eq!(plot_marker("--arcsinh 7"), ("arcsinh(x / 7)".to_owned(), false));
}

#[test]
fn column_of_a_later_embedding_is_grey_in_the_others() {
    let directory = TestDirectory::new();
    directory.write_file("reference.csv", "tsne1,tsne2\n-1,-1\n");
    let rows = (0..20).map(|row| format!("{0},{0},{1}\n", row % 2, f64::from(row % 2) + 0.001 * f64::from(row)));
    directory.write_file("new.csv", "tsne1,tsne2,novelty\n".to_owned() + &String::from_iter(rows));
    let figure = draw_figure(&directory, &format!("reference.csv new.csv --colour-by novelty,file {PANEL_FLAGS}"));
    assert_colours_near(&figure.panels[0].get_cluster_colours(), &[[190, 194, 201], ABSENT_COLOUR, BRIGHT_COLOUR]);
    assert!(figure.texts.contains(&"reference.csv".to_owned()));
}

#[test]
fn degenerate_embeddings_are_drawn() {
    let directory = TestDirectory::new();
    for rows in ["0,0,1.5", "1,1,0.5\n1,1,0.5", "-3e38,0,-1e300\n3e38,1e-40,1e300\n0,0,NA"] {
        directory.write_file("map.csv", format!("tsne1,tsne2,level\n{rows}\n"));
        for args in ["-o a.png --size 100", "--colour-by level -o a.png --size 100", "-o a.html"] {
            directory.run_expect_success(&format!("plot map.csv {args}"));
        }
    }
}

#[test]
fn invalid_requests_name_their_cause() {
    let directory = create_study();
    directory.write_file(
        "short/a.csv",
        directory.read_text("samples/a.csv").lines().take(101).collect::<Vec<_>>().join("\n"),
    );
    directory.write_file("bare.csv", "tsne1,tsne2\n0.5,1.5\n1.5,2.5\n");
    for (args, expected) in [
        ("map.csv -o a.pdf", "output must end in .png, .svg or .html"),
        ("map.csv -o a.html --kind heatmap", "unless kind is scatter"),
        ("map.csv -o a.png --group-by leiden", "group_by applies only to a heat map or abundances"),
        ("map.csv -o a.png --colour-by CD99", "neither map.csv nor samples/a.csv has a column \"CD99\""),
        ("map.csv -o a.png --facet-by CD4", "facet_by must name classes, but \"CD4\" is a marker"),
        ("map.csv -o a.png --facet-by source_row", "1 to 128 classes, but \"source_row\" has 300"),
        ("map.csv -o a.png --facet-by condition --size 8000", "size must be at most 5656 for 2 panels"),
        ("map.csv -o a.png --kind heatmap --colour-by condition", "must name numeric columns"),
        ("map.csv -o a.png --colour-by CD4 --source samples/a.csv", "rows of \"samples/b.csv\", but no single source"),
        (
            "map.csv -o a.png --colour-by CD4 --source short/a.csv",
            "it has 100 rows, but the embedding has the source_row 100",
        ),
        ("bare.csv -o a.png --colour-by CD4", "--source names the embedded files"),
        ("bare.csv -o a.png --colour-by CD4 --source samples", "it has 2 rows and no column source_row"),
        ("bare.csv -o a.png --kind abundance", "colour_by must name one column for abundances"),
        ("samples/a.csv -o a.png", "does not have the columns tsne1 and tsne2, or x and y"),
    ] {
        directory.assert_error_contains(&format!("plot {args}"), expected);
    }
}
