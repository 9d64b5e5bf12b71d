//! Delimited text: dialects, encodings and malformed input.

use std::io::Write;

use spotsne_formats::npy;

use super::{EMBED_ARGS, embed_file, format_csv, format_lines, generate_rows, strip_coordinates};
use crate::support::TestDirectory;

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn embedding_is_independent_of_text_dialect_and_encoding() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(60));
    let clean = format_csv(&rows);
    let expected = embed_file(&directory, "clean.csv", &clean, "");
    let body = clean.split_once('\n').unwrap().1;
    let format_table = |header: &str, format_line: fn(usize, [f64; 3]) -> String| {
        header.to_owned() + &format_lines(&rows, format_line)
    };
    let texts = [
        ("bom and crlf", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("bom without header", format!("\u{feff}{body}")),
        ("carriage returns", clean.replace('\n', "\r")),
        ("decimal commas", clean.replace(',', ";").replace('.', ",")),
        (
            "quoted decimal commas",
            format_table("a,b,c\n", |_, [a, b, c]| {
                format!("\"{a}\"|\"{b}\"|\"{c}\"\n").replace('.', ",").replace('|', ",")
            }),
        ),
        ("tabs", clean.replace(',', "\t")),
        ("blank lines", format!("\n{}", clean.replace('\n', "\n\n")) + ",,\n"),
        ("title", format!("Run 7, second plate\n\nExported today,,\n{clean}").replace("7, ", "7 ")),
        ("excel's hint", format!("sep=;\n{}", clean.replace(',', ";"))),
        ("no header", body.to_owned()),
        ("no last line end", clean.trim_end().to_owned()),
        ("trailing separator", clean.replace('\n', ",\n")),
        ("spaces after commas", clean.replace(',', ", ")),
        ("pandas", format_table(",0,1,2\n", |row, [a, b, c]| format!("{row},{a},{b},{c}\n"))),
        ("pandas without index", format!("0,1,2\n{body}")),
        (
            "shuffled index",
            format_table("Unnamed: 0,a,b,c\n", |row, [a, b, c]| format!("{},{a},{b},{c}\n", row * 7 % 61)),
        ),
        ("r", format_table("\"a\" \"b\" \"c\"\n", |row, [a, b, c]| format!("\"{}\" {a} {b} {c}\n", row + 1))),
        ("numpy", format_table("# a b c\n", |_, [a, b, c]| format!("  {a:.18e}   {b:.18e} {c:.18e}\n"))),
        (
            "text columns",
            format_table("id,a,b,note,c\n", |row, [a, b, c]| format!("c{row},{a},{b},\"x,\n\"\"y\",{c}\n")),
        ),
        ("true minus", clean.replace('-', "\u{2212}")),
    ];
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = texts.into_iter().map(|(dialect, text)| (dialect, text.into_bytes()));
    for (dialect, bytes) in files.chain([("gzip", compress_gzip(&clean)), ("utf-16", utf16)]) {
        assert!(embed_file(&directory, "saved.csv", bytes, "") == expected, "{dialect}");
    }
    assert!(embed_file(&directory, "other.csv", clean.replacen("\n", "\n0,0,0\n", 1), "") != expected);
}

#[test]
fn invalid_value_reports_line_and_column_unless_rows_are_dropped() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(40));
    for invalid_value in ["", "NA", "NaN", "Inf", "12%", "1.2.3"] {
        let format_line = |row, [a, b, c]: [f64; 3]| {
            format!("r{row},{a},{},{c}\n", if row == 7 { invalid_value.into() } else { b.to_string() })
        };
        directory.write_file("bad.csv", "id,a,b,c\n\n".to_owned() + &format_lines(&rows, format_line));
        directory.assert_error_contains(&format!("{EMBED_ARGS} bad.csv -o map.csv"), "bad.csv: line 10, column \"b\"");
    }
    directory.run_expect_success(&format!("{EMBED_ARGS} bad.csv -o map.csv --drop-bad-rows"));
    let retained = (0..40).filter(|&row| row != 7).map(|row| format!("r{row},{row}"));
    assert_eq!(
        strip_coordinates(&directory.read_text("map.csv")),
        ["id,source_row".to_owned()].into_iter().chain(retained).collect::<Vec<_>>()
    );

    directory.write_file("bad.npy", npy::encode_array(&[2, 2], &[1.0, 2.0, 3.0, f32::NAN]));
    directory.assert_error_contains("inspect bad.npy", "row 1 (counting from 0), column \"2\"");
}

#[test]
fn ambiguous_or_malformed_text_is_rejected_with_cause() {
    let directory = TestDirectory::new();
    let cases = [
        ("a;b\n1,234;2,500\n3,100;4,000\n", "--decimal"),
        ("1.5,oops,3.5\n4.5,5.5,6.5\n7.5,8.5,9.5\n1.5,2.5,3.5\n", "--no-header"),
        ("400,410,420\n4.5,5.5,6.5\n7.5,8.5,9.5\n1.5,2.5,3.5\n", "--no-header"),
        ("a,b\n1,2\n3,4\n5,6\n7\n", "line 5: expected 2 fields, found 1"),
        ("a,b,c\n1,2,x\n3,4,x\n5,6,\"x\n7,8,x\n", "never closed"),
        ("id,a\nx,1\ny,2\nTotal,3\n\n", "line 4: it is a row of totals"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ("PK\x03\x04\0\0", "not text"),
    ];
    for (text, expected) in cases {
        directory.write_file("table.csv", text);
        directory.assert_error_contains(&format!("{EMBED_ARGS} table.csv -o map.csv"), expected);
    }
    let compressed = compress_gzip(&format_csv(&generate_rows(500)));
    directory.write_file("truncated.csv.gz", &compressed[..compressed.len() / 2]);
    directory.assert_error_contains(&format!("{EMBED_ARGS} truncated.csv.gz -o map.csv"), "cut short");
}

#[test]
fn splits_that_start_inside_quoted_fields_are_reparsed() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(300));
    let note = "1,2,3,x\n".repeat(1000);
    let text = "a,b,c,note\n".to_owned() + &format_lines(&rows, |_, [a, b, c]| format!("{a},{b},{c},\"{note}\"\n"));
    assert!(
        embed_file(&directory, "notes.csv", &text, "") == embed_file(&directory, "clean.csv", format_csv(&rows), "")
    );
    directory.write_file("notes.csv", text + "1,oops,3,x\n");
    directory.assert_error_contains(&format!("{EMBED_ARGS} notes.csv -o map.csv"), "line 300302,");
}

#[test]
fn trailing_separators_add_no_column_and_shift_no_name() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(40));
    directory.write_file("clean.csv", format_csv(&rows));
    let expected = directory.run_inspect("clean.csv --columns a,b")["columns"].clone();
    type CreateAffixes = fn(usize) -> [String; 2];
    let cases: [(&str, CreateAffixes, usize); 7] = [
        ("a,b,c", |_| [String::new(), ",".into()], 1),
        ("a,b,c", |_| [String::new(), ",,,".into()], 1),
        ("a,b,c,", |_| [String::new(), ",".into()], 1),
        ("a,b,c", |row| [String::new(), if row == 3 { ",note" } else { "," }.into()], 2),
        // R's header has no name for the row names.
        ("a,b,c", |row| [format!("r{row},"), ",".into()], 2),
        ("a,b,c,", |row| [format!("r{row},"), ",".into()], 2),
        ("a,b,c,note", |row| [format!("r{row},"), ",\"\"".into()], 3),
    ];
    for (header, create_affixes, other_count) in cases {
        let body = format_lines(&rows, |row, [a, b, c]| create_affixes(row).join(&format!("{a},{b},{c}")) + "\n");
        directory.write_file("table.csv", format!("{header}\n{body}"));
        let summary = directory.run_inspect("table.csv --columns a,b");
        assert_eq!(summary["columns"], expected, "{header} above {:?}", create_affixes(3));
        assert_eq!(summary["other_columns"].as_array().unwrap().len(), other_count, "{header}");
    }
}

#[test]
fn copied_columns_convert_decimal_commas_to_points() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", "a;b;dose\n1,5;2;0,25\n2,5;3;1.000,5\n3,5;1;\n4,5;7;007\n");
    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --keep dose -o map.csv"));
    assert_eq!(strip_coordinates(&directory.read_text("map.csv")), ["dose", "0.25", "1000.5", "", "007"]);
}
