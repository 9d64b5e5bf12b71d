//! The data of the interactive page. `deploy/tests/browser.sh` tests its behaviour.

use serde_json::{Value, json};
use spotsne_formats::npy;

use super::*;

fn get_element_text<'a>(page: &'a str, id: &str) -> &'a str {
    let element = page.split_once(&format!(" id={id}")).unwrap().1;
    element.split_once('>').unwrap().1.split_once("</script>").unwrap().0
}

fn read_manifest(page: &str) -> Value {
    serde_json::from_str(get_element_text(page, "manifest")).unwrap()
}

fn read_array(page: &str, id: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(get_element_text(page, id)).unwrap()
}

#[test]
fn page_holds_every_column_and_the_row_ids() {
    let directory = create_study();
    directory.write_file("map.csv", directory.read_text("map.csv").replace("treated", "</script><!--"));
    directory.run_expect_success("plot map.csv --facet-by condition -o map.html");
    let page = directory.read_text("map.html");
    let manifest = read_manifest(&page);
    let names = Vec::from_iter(manifest["variables"].as_array().unwrap().iter().map(|variable| &variable["name"]));
    assert_eq!(names, ["leiden", "condition", "source_file", "CD3", "CD4", "CD19"]);
    assert_eq!((&manifest["facet"], &manifest["idNames"]), (&json!(1), &json!(["row", "source_row"])));
    assert_eq!(manifest["variables"][1]["labels"], json!(["no value", "</script><!--", "control"]));
    assert_eq!(manifest["variables"][2]["exportFields"], json!(["", "samples/a.csv", "samples/b.csv"]));

    let rows = || (0..2).flat_map(|file| (0..FILE_ROW_COUNT).step_by(2).map(move |row| (file, row)));
    assert_eq!(read_array(&page, "ids-1"), Vec::from_iter(rows().flat_map(|(_, row)| (row as u16).to_le_bytes())));
    assert_eq!(
        read_array(&page, "codes-0"),
        Vec::from_iter(rows().map(|(file, row)| get_cluster(file, row) as u8 + 1))
    );
    assert!(!page.contains("http:") && !page.contains("https:"), "the page must be self-contained");
}

#[test]
fn page_of_too_many_rows_holds_a_sample_and_says_so() {
    let directory = TestDirectory::new();
    let positions = Vec::from_iter((0..2_500_000).flat_map(|row| [row as f32, 0.5]));
    directory.write_file("map.npy", npy::encode_array(&[2_500_000, 2], &positions));
    let stderr = directory.run_expect_success("plot map.npy -o map.html").stderr;
    assert!(stderr.contains("sample of 2,000,000 of the 2,500,000 rows"), "{stderr}");
    let page = directory.read_text("map.html");
    let (manifest, ids, positions) = (read_manifest(&page), read_array(&page, "ids-0"), read_array(&page, "positions"));
    assert_eq!([&manifest["rowCount"], &manifest["totalRowCount"]], [2_000_000, 2_500_000]);
    for point in [0, 777_777, 1_999_999] {
        let row = u32::from_le_bytes(ids.as_chunks().0[point]);
        assert_eq!(f32::from_le_bytes(positions.as_chunks().0[2 * point]), row as f32);
        assert!(row.abs_diff((point + point / 4) as u32) <= 1, "point {point} is row {row}");
    }
}
