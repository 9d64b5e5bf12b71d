//! Label files.

use std::sync::Arc;

use spotsne_core::BytesSource;
use spotsne_formats::npy;
use spotsne_formats::table::labels;

use super::{EMBED_ARGS, format_csv, generate_rows, strip_coordinates};
use crate::support::TestDirectory;
use crate::support::file_bytes::replace_bytes;

/// Returns the labels joined by `|`, or the error message.
fn read_labels(name: &str, bytes: impl Into<Vec<u8>>, row_count: u64) -> Result<String, String> {
    let source = Arc::new(BytesSource::new(name, bytes.into()));
    let (labels, _) = labels::read_labels(source, [row_count; 2]).map_err(|error| error.to_string())?;
    Ok((0..labels.len()).map(|row| String::from_utf8_lossy(labels.get(row))).collect::<Vec<_>>().join("|"))
}

#[test]
fn text_labels_preserve_row_alignment_and_commas() {
    let cases = [
        ("T, new\nB, new\nT, old\nB, new\n", "T, new|B, new|T, old|B, new"),
        ("kind\na,1\nb,1\nc,2\nd,2\n", "a,1|b,1|c,2|d,2"),
        ("4+,8-\n4+,8+\n4+,8-\n4-,8+\n", "4+,8-|4+,8+|4+,8-|4-,8+"),
        ("a\nb, c\na\nb", "a|b, c|a|b"),
        ("kind\n\"a,b\"\n\"c\nd\"\n\n\"\"\"e\"\n", "a,b|c\nd||\"e"),
        ("kind\na\n\nb\nc\n", "a||b|c"),
        ("\u{feff}kind\r\na\r\n\r\nb\r\nc\r\n", "a||b|c"),
        ("kind\ra\r\rb\rc\r", "a||b|c"),
        ("\na\nb\nc\n", "|a|b|c"),
        ("label\na\nb\nc\n\n", "a|b|c|"),
        ("kind\na\nb\n\n\n", "a|b||"),
        ("a\nb\na\nb\n\n", "a|b|a|b"),
        ("0\n1\n0\n1\n0\n", "1|0|1|0"),
        ("0\n1\n0\n1\n", "0|1|0|1"),
        (",0\n0,a\n1,\n2,\"b, c\"\n3,a\n", "a||b, c|a"),
        (",0\n0,1\n1,0\n0,1\n1,1\n", "1|0|1|1"),
        ("\"\",\"x\"\n\"1\",\"a\"\n\"2\",\"b\"\n\"3\",\"a\"\n\"4\",\"b\"\n", "a|b|a|b"),
        ("x\nc1\ta\nc2\tb\nc3\ta\nc4\tb\n", "a|b|a|b"),
        ("sample;kind\ns;a, b\ns;c\nt;c\nt;d\n", "a, b|c|c|d"),
        ("c1,a\nc2,b\nc3,a\nc4,b\n", "a|b|a|b"),
        ("cell, kind\nc1, a\nc2, b\n,\n \nc3, a\nc4, b\n", "a|b|a|b"),
        ("cell,Cluster,score\nw,1,0.5\nx,2,0.25\ny,1,0.5\nz,2,1\n", "1|2|1|2"),
        ("kind,cell\na,w\nb,x\na,y\nb,z\n", "a|b|a|b"),
        ("kind\na\n \na\nb\n  \n", "a||a|b"),
        ("kind,\na,\nb,\n,\nb,\n", "a|b||b"),
    ];
    for (text, expected) in cases {
        assert_eq!(read_labels("labels.csv", text, 4).as_deref(), Ok(expected), "{text:?}");
    }
}

#[test]
fn label_count_mismatch_is_rejected() {
    let (classes, barcodes) = ("T\nB\nNK\n".repeat(10), (0..30).map(|row| format!("c{row}\n")).collect::<String>());
    let cases = [
        ("label\na\nb\nc\n".to_owned(), 4, "4 rows, but there are 3 labels below the header \"label\""),
        (",0\n0,a\n1,b\n2,c\n".to_owned(), 4, "3 labels below the header"),
        (format!("lineage\n{classes}"), 31, "30 labels below the header \"lineage\""),
        (format!("barcode\n{barcodes}"), 31, "30 labels below the header \"barcode\""),
        (format!("lineage\n{classes}"), 10, "10 rows, but there are 30 labels"),
        (classes, 29, "29 rows, but there are 30 labels"),
        ("a\nb\n\"c\nd\n".to_owned(), 4, "never closed"),
    ];
    for (text, row_count, expected) in cases {
        let message = read_labels("labels.csv", text, row_count).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn npy_labels_preserve_values() {
    fn create_npy(dtype: &str, data: &[u8]) -> Vec<u8> {
        let mut header = npy::encode_header::<i64>(&[2]);
        replace_bytes(&mut header, b"<i8", dtype.as_bytes());
        [&header, data].concat()
    }
    let utf32: Vec<_> = "é,b1\0\0".chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
    let cases = [
        (npy::encode_array(&[2], &[i64::MAX - 1, i64::MIN + 1]), "9223372036854775806|-9223372036854775807"),
        (create_npy("<u8", &[u64::MAX, 1].map(u64::to_le_bytes).concat()), "18446744073709551615|1"),
        (npy::encode_array(&[2], &[1e-7, f64::from(0.1f32)]), "1e-7|0.10000000149011612"),
        (create_npy("|b1", &[1, 0]), "True|False"),
        (create_npy("<U3", &utf32), "é,b|1"),
        (create_npy("|S2", b"abc\0"), "ab|c"),
    ];
    for (bytes, expected) in cases {
        assert_eq!(read_labels("labels.npy", bytes, 2).as_deref(), Ok(expected));
    }
    assert!(read_labels("labels.npy", create_npy("<U9", &utf32), 2).unwrap_err().contains("too short"));
}

#[test]
fn sampling_accepts_labels_for_all_rows_or_sampled_rows() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", format_csv(&generate_rows(50)));
    let command = format!("{EMBED_ARGS} t.csv --sample 20 --labels labels.txt -o map.csv");
    for label_count in [50, 20] {
        directory.write_file(
            "labels.txt",
            (0..label_count).fold("name\n".to_owned(), |text, row| format!("{text}r{row}\n")),
        );
        assert!(directory.run_expect_success(&command).stderr.contains("\"name\", as a header"));
        let output = directory.read_text("map.csv");
        assert_eq!(output.lines().count(), 21);
        for (row, line) in strip_coordinates(&output)[1..].iter().enumerate() {
            let (label, source_row) = line.split_once(',').unwrap();
            assert_eq!(label, if label_count == 20 { format!("r{row}") } else { format!("r{source_row}") });
        }
    }
    directory.write_file("labels.txt", "label\na\nb\n");
    directory.assert_error_contains(&command, "50 rows (20 embedded), but there are 2 labels");
}
