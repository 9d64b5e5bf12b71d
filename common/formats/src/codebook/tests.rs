use spotsne_core::{BytesSource, FileSource};

use super::*;

fn parse_codebook(text: impl AsRef<[u8]>) -> Result<Codebook> {
    Codebook::read_source(&BytesSource::new("codes.csv", text.as_ref().to_vec()), Some("GTAC"))
}

fn format_codes(codebook: &Codebook) -> Vec<String> {
    let format_symbols = |code: &[u8]| format_code(code.iter().map(|&symbol| &codebook.dye_sets[usize::from(symbol)]));
    codebook.dyes.chunks(codebook.round_count).map(format_symbols).collect()
}

#[test]
fn dark_rounds_and_channel_sets_are_parsed() {
    assert_eq!(format_codes(&parse_codebook("Sst,0--2\nVip,-1-3\nNpy,---1\n").unwrap()), ["0--2", "-1-3", "---1"]);
    assert_eq!(format_codes(&parse_codebook("2024-01,Sst,G-A\n2024-02,Vip,TAC\n").unwrap()), ["0-2", "123"]);

    let three_bases = Codebook::read_source(&BytesSource::new("codes.csv", "Sst,GGA\nVip,CgT"), Some("ACT")).unwrap();
    assert_eq!(format_codes(&three_bases), ["--0", "1-2"]);
    assert!(three_bases.notices[0].contains("G is not in `bases`"), "{:?}", three_bases.notices);

    let json = r#"[{"target": "Sst", "codeword": [{"r": 0, "c": 2}, {"r": 0, "c": 0}, {"r": 2, "c": 1}]},
        {"target": "Vip", "codeword": [{"r": 0, "c": 1}, {"r": 1, "c": 1}, {"r": 2, "c": 1}, {"r": 2, "c": 3}]}]"#;
    let codebook = parse_codebook(json).unwrap();
    assert_eq!(format_codes(&codebook), ["[0+2]-1", "--3"], "a dye in every round is background");
    assert_eq!(codebook.find_max_channel(), (3, "Vip"));
}

#[test]
fn negative_controls_are_identified_by_name_or_column() {
    let names =
        ["Blank-1", "BLANK_0042", "NegControlProbe_7", "Negative control 2", "Fake3", "Blnk", "Negr1", "Blanket"];
    let text: String = names.iter().enumerate().map(|(index, name)| format!("{name},3{index:03b}\n")).collect();
    assert_eq!(parse_codebook(text).unwrap().is_control, [true, true, true, true, true, false, false, false]);
    for text in
        ["gene,code,control\nSst,012,no\nVip,021,TRUE\n", "gene,code,type\nSst,012,x\nVip,021,negative_control\n"]
    {
        assert_eq!(parse_codebook(text).unwrap().is_control, [false, true], "{text}");
    }
    assert!(parse_codebook("Blank1,012\nBlank2,021\n").unwrap_err().to_string().contains("only negative controls"));
}

#[test]
fn all_dialects_and_encodings_parse_to_equal_codes() {
    let json = |code: [u8; 3]| serde_json::json!([0, 1, 2].map(|r| serde_json::json!({"r": r, "c": code[r]})));
    let mappings = format!(
        r#"[{{"target": "Tac", "codeword": {}}}, {{"target": "Npy", "codeword": {}}}]"#,
        json([0, 1, 2]),
        json([3, 2, 0])
    );
    let utf16 = "\u{feff}Tac\t012\r\nNpy\t320\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "Tac 012\nNpy\t  320",
        "```csv\nTac,012\nNpy,320\n```\n",
        "\u{feff}Name,Code\r\nTac,GTA\r\nNpy,cag\r\n\r\n,\r\n",
        "Our panel\n\n# checked in May\nbarcode;gene\n\"GTA\";\" Tac \"\nCAG;Npy\n",
        "GII1,GTA,Tac,,\nGII20,CAG,Npy,,\n",
        ",gene,code,note\r0,Tac,'012,\"bright, mostly\"\r1,Npy,\"=\"\"320\"\"\",\r",
        &mappings,
        &format!(r#"{{"version": "0.0.0", "mappings": {mappings}}}"#),
    ];
    for bytes in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16]) {
        let codebook = parse_codebook(&bytes).unwrap();
        assert_eq!(codebook.gene_names, ["Tac", "Npy"], "{}", bytes.escape_ascii());
        assert_eq!((codebook.round_count, codebook.dyes), (3, vec![0, 1, 2, 3, 2, 0]));
    }
}

#[test]
fn renamed_and_dropped_genes_produce_notices() {
    let codebook =
        parse_codebook("p1,012,Sst\np2,013,\np3,021,Sst\np4,023,Sst_2\np5,012,Vip\np6,111,Npy\np7,012,Sst\n").unwrap();
    assert_eq!(codebook.gene_names, ["Sst", "p2", "Sst_3", "Sst_2", "Vip", "Npy"]);
    let endings = [": p2", "once: Sst", "apart: Sst_3", "found: Npy", ": Vip as Sst"];
    assert_eq!(codebook.notices.len(), endings.len());
    assert!(
        codebook.notices.iter().zip(endings).all(|(notice, ending)| notice.ends_with(ending)),
        "{:?}",
        codebook.notices
    );
}

#[test]
fn parse_errors_include_line_number() {
    let cases = [
        ("", "no column of codes"),
        ("Sst,0O12\nVip,1023\nNpy,2013\n", "line 1: the code \"0O12\" has 'O'"),
        ("Sst,1023\n\n\nVip,123\nNpy,2013\n", "line 4: the code 123 has 3 rounds, but most have 4"),
        ("Sst,GTA\nVip,\nNpy,GAT\n", "line 2: \"Vip\" has no code"),
        ("Sst,20604,01230\nVip,22353,10230\n", "columns 2 and 3 could both be the codes"),
    ];
    for (text, expected) in cases {
        let message = parse_codebook(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let letters = Codebook::read_source(&BytesSource::new("codes.csv", "Sst,GTA\nVip,GAT"), None).unwrap_err();
    assert!(letters.hint.contains("bases"));
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn real_codebooks_parse_or_report_cause() {
    let root = std::env::var("SPOTSNE_TEST_DATA")
        .expect("SPOTSNE_TEST_DATA is unset; set it to the directory that contains data/ and tools/");
    let read = |name: &str| {
        let path = format!("{root}/data/iss/codebooks/{name}");
        Codebook::read_source(&FileSource::open(path).unwrap(), Some("GTAC"))
    };
    let cases = [
        ("coppafish_73_genes.txt", 73, 7, "Aldoc"),
        ("spacetx_mouse_brain_60.json", 60, 4, "Adra1b"),
        ("znamlab_codebook_88_20230216.csv", 88, 7, "Aldoc"),
        ("znamlab_codebook_YS220.csv", 311, 7, "GII1"),
        ("znamlab_codebook_olf_all_1121.csv", 1121, 10, "Olfr32"),
        ("znamlab_csm_codebook_20250514.csv", 373, 10, "Vstm2a"),
    ];
    for (file, gene_count, round_count, first) in cases {
        let codebook = read(file).unwrap();
        assert_eq!(
            (codebook.gene_names.len(), codebook.round_count, codebook.gene_names[0].as_str()),
            (gene_count, round_count, first)
        );
        assert_eq!(codebook.gene_names.iter().collect::<HashSet<_>>().len(), gene_count);
    }
    assert_eq!(format_codes(&read("spacetx_multi_hot_example.json").unwrap()), ["0-", "01", "10"]);
    assert!(read("spacetx_no_value_example.json").unwrap_err().to_string().contains("at least 2 rounds, got 1"));
}
