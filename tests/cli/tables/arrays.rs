//! `.npy` and h5ad files.

use std::ops::{ControlFlow, Range};

use spotsne_formats::npy;
use spotsne_formats::table::{self, Batch, Projection, Role, TableSpec};

use super::{EMBED_ARGS, embed_file, format_csv, generate_rows, strip_coordinates};
use crate::support::file_bytes::{create_sparse_file, encode_fortran_npy};
use crate::support::{TestDirectory, locate_test_data};

/// Returns the name of the first column, and the values of the feature columns in `rows`.
fn read_features(directory: &TestDirectory, name: &str, matrix: &str, rows: Range<u64>) -> (String, Vec<f64>) {
    let spec = TableSpec { matrix: matrix.to_owned(), ..TableSpec::default() };
    let table = table::open(table::directory::open_local_input(&directory.get_path(name)).unwrap(), &spec).unwrap();
    assert_eq!(table.find_split_offsets().unwrap().last(), Some(&rows.end));
    let (columns, mut values) = (&table.get_layout().columns, Vec::new());
    let numbers = (0..columns.len()).filter(|&index| columns[index].declared_role == Some(Role::Feature)).collect();
    let mut collect_values = |batch: &mut Batch| {
        values.append(&mut batch.values);
        ControlFlow::Continue(())
    };
    table.read(rows, &Projection { numbers, metadata: Vec::new() }, &mut collect_values).unwrap();
    (columns[0].name.clone(), values)
}

#[test]
fn embedding_is_independent_of_npy_dtype_and_order() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(60));
    let integer_rows: Vec<_> = rows.iter().map(|row| row.map(|value| value * 64.0)).collect();
    let values = integer_rows.as_flattened();
    let expected = embed_file(&directory, "clean.csv", format_csv(&integer_rows), "");
    let column_major: Vec<_> = (0..3).flat_map(|column| integer_rows.iter().map(move |row| row[column])).collect();
    let fortran = encode_fortran_npy(&[60, 3], &column_major);
    let floats = npy::encode_array(&[60, 3], &values.iter().map(|&value| value as f32).collect::<Vec<_>>());
    let integers = npy::encode_array(&[60, 3], &values.iter().map(|&value| value as i32).collect::<Vec<_>>());
    for bytes in [npy::encode_array(&[60, 3], values), fortran, floats, integers] {
        assert!(embed_file(&directory, "table.npy", bytes, "") == expected);
    }
}

#[test]
fn row_offsets_beyond_i32_range_are_read() {
    use std::os::unix::fs::FileExt;
    let (directory, row_count) = (TestDirectory::new(), 3_000_000_000);
    let header = npy::encode_header::<f32>(&[row_count, 2]);
    let file = create_sparse_file(&directory.get_path("huge.npy"), &header, 8 * row_count);
    file.write_all_at(&7f32.to_le_bytes(), header.len() as u64 + 8 * row_count - 4).unwrap();
    assert_eq!(read_features(&directory, "huge.npy", "", row_count - 1..row_count).1, [0.0, 7.0]);
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn real_h5ad_values_match_anndata() {
    let directory = TestDirectory::new();
    let expected = directory.read_json(locate_test_data("data/h5ad/expected.json"));
    for (name, expected) in expected.as_object().unwrap() {
        directory.write_file(name, directory.read_bytes(locate_test_data("data/h5ad").join(name)));
        let is_close =
            |actual: f64, expected: &serde_json::Value| (actual / expected.as_f64().unwrap() - 1.0).abs() < 1e-5;
        let compute_mean_abs =
            |values: &[f64]| values.iter().map(|value| value.abs()).sum::<f64>() / values.len() as f64;
        let ((first_gene, x), (_, components)) =
            (read_features(&directory, name, "X", 0..700), read_features(&directory, name, "", 0..700));
        assert_eq!((x.len(), components.len()), (700 * 765, 700 * 50));
        assert_eq!(first_gene, expected["first_var_name"]);
        assert_eq!(x.iter().filter(|&&value| value != 0.0).count(), expected["X_nonzero"]);
        assert!(
            is_close(compute_mean_abs(&x), &expected["X_mean_abs"])
                && is_close(x[..765].iter().sum(), &expected["X_first_row_sum"])
        );
        assert!(is_close(compute_mean_abs(&components), &expected["X_pca_mean_abs"]));
        assert!((0..3).all(|index| is_close(components[index], &expected["X_pca_first_row_start"][index])));

        directory.run_expect_success(&format!("{EMBED_ARGS} {name} -o copy.h5ad"));
        directory
            .run_expect_success(&format!("{EMBED_ARGS} copy.h5ad --init copy.h5ad --label bulk_labels -o map.csv"));
        let embedding = directory.read_text("map.csv");
        let metadata: Vec<_> =
            strip_coordinates(&embedding)[1..].iter().map(|line| line.split_once(',').unwrap()).collect();
        assert_eq!(metadata[0].0, expected["first_obs_name"]);
        for (label, count) in expected["bulk_labels"].as_object().unwrap() {
            assert_eq!(metadata.iter().filter(|fields| fields.1 == label).count(), *count, "{name}: {label}");
        }
    }
}
