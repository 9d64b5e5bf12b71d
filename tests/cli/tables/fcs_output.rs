//! Labels, copied columns and provenance in FCS outputs.

use std::collections::HashMap;

use super::{EMBED_ARGS, format_csv, format_lines, generate_rows};
use crate::support::TestDirectory;
use crate::support::file_bytes::replace_bytes;

pub struct FcsFile {
    pub keywords: HashMap<String, String>,
    values: Vec<f64>,
}

impl FcsFile {
    pub fn parse(bytes: &[u8]) -> Self {
        let parse_offset =
            |start: usize| str::from_utf8(&bytes[start..start + 8]).unwrap().trim().parse::<usize>().unwrap();
        let text = str::from_utf8(&bytes[parse_offset(10)..=parse_offset(18)]).unwrap();
        let words: Vec<_> = text[1..].split(&text[..1]).map(String::from).collect();
        let keywords: HashMap<_, _> = words.as_chunks().0.iter().cloned().map(|[key, value]| (key, value)).collect();
        let data = &bytes[parse_offset(26)..=parse_offset(34)];
        let values = match keywords["$DATATYPE"].as_str() {
            "D" => data.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect(),
            _ => data.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect(),
        };
        Self { keywords, values }
    }

    /// Returns a channel's values as text, mapping codes to labels if the channel has a key.
    pub fn decode_channel(&self, name: &str) -> Vec<String> {
        let channel_count = self.keywords["$PAR"].parse().unwrap();
        let number = (1..=channel_count).find(|number| self.keywords[&format!("$P{number}N")] == name).unwrap();
        let key = self.keywords.get(&format!("SPOTSNE_P{number}_KEY"));
        let key: HashMap<String, String> = key.map_or_default(|key| serde_json::from_str(key).unwrap());
        let values = self.values[number - 1..].iter().step_by(channel_count).map(f64::to_string);
        values.map(|value| key.get(&value).cloned().unwrap_or(value)).collect()
    }
}

#[test]
fn fcs_output_stores_numbers_as_channels_and_text_as_codes() {
    let directory = TestDirectory::new();
    let copied = ["T/NK,0.0000001,9007199254740993", ",,1", "\"B, é\",16777217,2", "T/NK,-3,3"];
    let body = format_lines(&generate_rows(4), |row, [a, b, c]| format!("{a},{b},{c},{}\n", copied[row]));
    directory.write_file("t.csv", format!("a,b,c,kind,dose,uid\n{body}"));
    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --label kind --keep dose,uid -o map.fcs"));
    let file = FcsFile::parse(&directory.read_bytes("map.fcs"));
    assert_eq!(file.decode_channel("kind"), ["T/NK", "0", "B, é", "T/NK"]);
    assert_eq!(file.decode_channel("dose"), ["0.0000001", "NaN", "16777217", "-3"]);
    assert_eq!(file.decode_channel("uid"), ["9007199254740993", "1", "2", "3"]);
}

#[test]
fn annotated_copies_share_label_codes_and_rename_source_identifiers() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", format_csv(&generate_rows(4)).replacen("a,b,c", "a,b,label", 1));
    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --columns a,b,label -o x.fcs"));
    // Replace one keyword with two of the same total length, so that the segment offsets stay valid.
    let (mut source, version) =
        (directory.read_bytes("x.fcs"), format!("SPOTSNE_VERSION/{}/", env!("CARGO_PKG_VERSION")));
    let replacement = format!("{:>1$}", "$FIL/x.fcs/GUID/7/", version.len());
    replace_bytes(&mut source, version.as_bytes(), replacement.as_bytes());
    ["x.fcs", "y.fcs"].into_iter().for_each(|name| directory.write_file(name, &source));

    directory.write_file("labels.txt", "c10\nc2\nc10\nc2\nc1\nc2\nc1\nc2\n");
    directory.run_expect_success(&format!(
        "{EMBED_ARGS} x.fcs y.fcs --columns a,b --keep label --labels labels.txt -o map.fcs"
    ));
    let [x, y] = ["map_x.fcs", "map_y.fcs"].map(|name| FcsFile::parse(&directory.read_bytes(name)));
    assert_eq!(x.decode_channel("label.1"), ["c10", "c2", "c10", "c2"]);
    assert_eq!(y.decode_channel("label.1"), ["c1", "c2", "c1", "c2"]);
    assert_eq!(x.decode_channel("label"), FcsFile::parse(&source).decode_channel("label"));
    for FcsFile { keywords, .. } in [x, y] {
        assert_eq!(keywords["SPOTSNE_P6_KEY"], r#"{"1":"c1","2":"c2","3":"c10"}"#);
        assert!(!keywords.contains_key("$FIL") && !keywords.contains_key("GUID"));
        let values = ["SPOTSNE_SOURCE_FIL", "SPOTSNE_SOURCE_GUID", "$ORIGINALITY", "SPOTSNE_VERSION"];
        assert_eq!(values.map(|key| &keywords[key]), ["x.fcs", "7", "DataModified", env!("CARGO_PKG_VERSION")]);
    }
}
