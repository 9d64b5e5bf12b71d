//! Snapshot tests of the stable interfaces: outputs, `run.json` keys, flags and gRPC messages.

mod interfaces;
mod outputs;

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

const RECORD_VARIABLE: &str = "SPOTSNE_RECORD_PINS";

/// Compares `actual` with the lines of `tests/fixtures/pins/NAME.txt`.
///
/// With `SPOTSNE_RECORD_PINS=1`, new lines are added to the file. Lines are never removed automatically.
#[track_caller]
fn assert_pinned(name: &str, actual: impl IntoIterator<Item = String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/pins/{name}.txt"));
    let actual = BTreeSet::from_iter(actual);
    let pinned: BTreeSet<String> = fs::read_to_string(&path).unwrap_or_default().lines().map(String::from).collect();
    let (removed, added) = (Vec::from_iter(pinned.difference(&actual)), Vec::from_iter(actual.difference(&pinned)));
    assert!(!actual.is_empty(), "`actual` is empty for {name}.txt");
    assert!(removed.is_empty(), "{name}.txt does not match.\nremoved: {removed:#?}\nadded: {added:#?}");
    if env::var_os(RECORD_VARIABLE).is_some() {
        fs::write(path, actual.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    } else {
        assert!(added.is_empty(), "set {RECORD_VARIABLE}=1 to add these lines to {name}.txt: {added:#?}");
    }
}
