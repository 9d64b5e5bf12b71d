//! The clusters in each output format, and their summaries.

use ndarray::Ix1;
use spotsne_formats::npy;
use spotsne_simd::random::Random;

use super::{EMBED_ARGS, EVENT_COUNT, create_study, read_column};
use crate::support::TestDirectory;
use crate::tables::fcs_output::FcsFile;

#[test]
fn every_format_has_the_same_clusters_and_replaces_earlier_ones() {
    let directory = create_study();
    let embed = |arguments: &str| directory.run_expect_success(&format!("{EMBED_ARGS} {arguments}"));
    embed("study/a.fcs --leiden -o map.csv");
    let expected = read_column(&directory, "map.csv", "leiden");
    assert!(expected.contains(&"3".to_owned()), "{expected:?}");

    embed("study/a.fcs --leiden -o map.npy");
    assert_eq!(directory.read_array::<Ix1>("map.leiden.npy").mapv(|id| id.to_string()).to_vec(), expected);
    // With so low a resolution, the clusters that are replaced differ from the expected ones.
    for (name, flags) in [("map.fcs", ""), ("map.h5ad", "--arcsinh 0")] {
        embed(&format!("study/a.fcs --leiden --resolution 0.001 -o coarse_{name}"));
        embed(&format!("coarse_{name} {flags} --leiden -o {name}"));
        embed(&format!("{name} --keep leiden -o copy.csv"));
        assert_eq!(read_column(&directory, "copy.csv", "leiden"), expected, "{name}");
    }
    assert_eq!(FcsFile::parse(&directory.read_bytes("map.fcs")).keywords["$PAR"], "8");
    embed("study/a.fcs --leiden -o map.parquet");
    embed("map.parquet --columns tsne1 --keep leiden --leiden --resolution 0.001 -o copy.csv");
    assert_eq!(read_column(&directory, "copy.csv", "leiden.1"), expected);
}

#[test]
fn abundances_count_each_cluster_in_each_file() {
    let directory = create_study();
    directory.write_file("md.csv", "file_name,count\na,=1+1\nb,two\n");
    directory.run_expect_success(&format!("{EMBED_ARGS} study --metadata md.csv --leiden -o study/map.csv"));
    let clusters = read_column(&directory, "study/map.csv", "leiden");
    let clusters: Vec<usize> = clusters.iter().map(|id| id.parse().unwrap()).collect();
    let mut expected = "source_file,count.1,leiden,count,fraction\n".to_owned();
    for (sample, rows) in ["study/a.fcs,'=1+1", "study/b.fcs,two"].into_iter().zip(clusters.chunks(EVENT_COUNT)) {
        for cluster in 0..=*clusters.iter().max().unwrap() {
            let count = rows.iter().filter(|&&id| id == cluster).count();
            expected += &format!("{sample},{cluster},{count},{:?}\n", count as f64 / EVENT_COUNT as f64);
        }
    }
    assert_eq!(directory.read_text("study/map.abundances.csv"), expected);

    // The summaries are not taken for data, and a run without clusters removes them.
    directory.run_expect_success(&format!("{EMBED_ARGS} study -o study/map.csv"));
    assert_eq!(Vec::from_iter(directory.read_files("study").into_keys()), ["a.fcs", "b.fcs", "map.csv"]);
}

#[test]
fn medians_equal_those_of_sorted_columns() {
    // The first table takes two tasks in each stage. The second is shifted, since f32 cannot hold its values.
    for (row_count, width, offset) in [(4200, 1000, 0.0), (300, 4, 1e12)] {
        let (directory, mut random) = (TestDirectory::new(), Random::new(3, 0));
        let generate_value =
            |index: usize| offset + (index / width % 3 * 500) as f64 + (random.uniform() * 99.0).round();
        let values: Vec<f64> = (0..row_count * width).map(generate_value).collect();
        directory.write_file("t.npy", npy::encode_array(&[row_count as u64, width as u64], &values));
        directory.run_expect_success(&format!("{EMBED_ARGS} t.npy --components 3 --leiden -o map.npy"));

        let (clusters, medians) =
            (directory.read_array::<Ix1>("map.leiden.npy"), directory.read_text("map.medians.csv"));
        assert_eq!(medians.lines().count(), clusters.fold(0.0, |max, &id| id.max(max)) as usize + 2);
        for line in medians.lines().skip(1) {
            let fields: Vec<f64> = line.split(',').map(|field| field.parse().unwrap()).collect();
            let rows: Vec<_> = (0..row_count).filter(|&row| clusters[row] == fields[0]).collect();
            assert_eq!((fields[1], fields.len()), (rows.len() as f64, width + 2));
            for (column, &median) in fields[2..].iter().enumerate() {
                let mut sorted: Vec<_> = rows.iter().map(|row| values[row * width + column]).collect();
                sorted.sort_by(f64::total_cmp);
                assert_eq!(median, (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0);
            }
        }
    }
}

#[test]
fn embeddings_with_one_stem_share_the_summaries_and_do_not_remove_each_other() {
    let directory = create_study();
    for arguments in ["--leiden -o study/map.csv", "--leiden --resolution 9 -o study/map.tsv", "-o study/map.csv"] {
        directory.run_expect_success(&format!("{EMBED_ARGS} study/a.fcs {arguments}"));
    }
    let expected = ["a.fcs", "b.fcs", "map.abundances.csv", "map.csv", "map.medians.csv", "map.tsv"];
    assert_eq!(Vec::from_iter(directory.read_files("study").into_keys()), expected);
    directory.run_expect_success(&format!("{EMBED_ARGS} study/a.fcs --leiden -o study/map.tsv"));
    assert_eq!(Vec::from_iter(directory.read_files("study").into_keys()), expected);
    directory.run_expect_success(&format!("{EMBED_ARGS} study/a.fcs --leiden -o study/map.csv"));
    assert_eq!(Vec::from_iter(directory.read_files("study").into_keys()), expected);
}
