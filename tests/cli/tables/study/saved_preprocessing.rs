//! A saved [`Preprocessing`] gives new files the values that they would have had in the reference.

use std::sync::Arc;

use spotsne_core::{BytesSource, Result, Source};
use spotsne_formats::table::{self, Preprocessing, Split, TableInput, TableSchema, TableSpec};

use super::{encode_fcs, encode_sample, generate_events};

/// Returns the schema and the preprocessed values of one file.
fn read_file(
    name: &str,
    bytes: &[u8],
    spec: TableSpec,
    saved: Option<&Preprocessing>,
) -> Result<(TableSchema, Vec<f32>)> {
    let source: Arc<dyn Source> = Arc::new(BytesSource::new(name, bytes.to_vec()));
    let (spec, open_input) = (TableSpec { inputs: vec![0], ..spec }, |_| Ok(TableInput::from(source.clone())));
    let schema = match saved {
        Some(saved) => table::infer_schema_with_preprocessing(&spec, saved, &open_input)?,
        None => table::infer_schema(&spec, &open_input)?,
    };
    let (input, mut values) = (&schema.inputs[0], Vec::new());
    let [start, end] = input.split_offsets[..] else { panic!("expected one split") };
    let split = Split { input: 0, start, end, sampling: None, plan: input.plan.clone() };
    table::split::read_split(&mut *table::open(source, &schema.spec)?, &schema.spec, &split, &mut |chunk| {
        values.extend(chunk.values);
        Ok(())
    })?;
    Ok((schema, values))
}

fn save_and_load(schema: &TableSchema) -> Preprocessing {
    Preprocessing::from_json("model", &schema.preprocessing.to_json()).unwrap()
}

#[test]
fn values_do_not_depend_on_the_other_rows_or_on_the_column_order() {
    let events = generate_events(1);
    let (schema, expected) =
        read_file("a.fcs", &encode_sample(&events, 0.25, true), TableSpec::default(), None).unwrap();
    let saved = save_and_load(&schema);
    assert_eq!((saved.count_features(), &saved), (3, &schema.preprocessing));
    let transform = |name, bytes: &[u8]| read_file(name, bytes, TableSpec::default(), Some(&saved)).map(|it| it.1);

    // A file's own matrix takes precedence, and a file without one gets the reference's.
    assert_eq!(transform("b.fcs", &encode_sample(&events, 0.5, true)).unwrap(), expected);
    assert_eq!(transform("b.fcs", &encode_sample(&events[7..8], 0.25, false)).unwrap(), expected[21..24]);
    let lines: String = events[..2].iter().map(|[_, cd3, cd4, cd8, _]| format!("{cd8},0.5,{cd3},{cd4}\n")).collect();
    assert_eq!(transform("b.csv", format!("CD8,CD19,CD3,CD4\n{lines}").as_bytes()).unwrap(), expected[..6]);

    let error = transform("b.csv", b"CD3,CD4\n1.5,2.5\n").unwrap_err();
    assert!(error.message.contains("lacks columns of the model: APC-A (CD8)"), "{error}");
    let other_panel = encode_fcs(&["FITC-A", "PE-A", "APC-A"], &[1.0; 3], "$P1S/CD3/$P2S/CD4/$P3S/CD19/");
    let error = transform("b.fcs", &other_panel).unwrap_err();
    assert!(error.message.contains("the model has APC-A (CD8), but b.fcs has APC-A (CD19)"), "{error}");
    let spec = TableSpec { arcsinh: Some(5.0), ..TableSpec::default() };
    assert!(
        read_file("b.fcs", &other_panel, spec, Some(&saved)).err().unwrap().message.contains("arcsinh cannot be set")
    );
}

const VERSION_1: &str = r#"{"version": 1, "matrix": "", "has_genes": true, "array_width": null, "magnitude": null,
    "columns": [{"name": "Actb", "marker": ""}, {"name": "Gad1", "marker": ""}, {"name": "Sst", "marker": ""}],
    "feature_names": ["Gad1", "Sst"], "compensation": null, "transform": {"inverts_logarithm": false,
    "count_total": 10.0, "genes": [1, 2], "cofactors": [], "metric": "euclidean", "origin": [], "exponent": 0}}"#;

#[test]
fn version_1_is_read_and_an_absent_gene_counts_as_zero() {
    let saved = Preprocessing::from_json("model", VERSION_1.as_bytes()).unwrap();
    let (schema, values) = read_file("b.csv", b"Sst,Vip,Actb\n3,50,2\n", TableSpec::default(), Some(&saved)).unwrap();
    assert_eq!(values, [0.0, 7f64.ln() as f32]);
    assert_eq!(schema.notices, ["b.csv lacks 1 of the model's 3 genes, which are taken as 0"]);
    for (valid, corrupt, expected) in [("[1, 2]", "[1, 3]", "corrupt"), (": 1,", ": 2,", "a later release")] {
        let error = Preprocessing::from_json("model", VERSION_1.replacen(valid, corrupt, 1).as_bytes()).unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}
