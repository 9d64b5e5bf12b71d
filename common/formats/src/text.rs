//! Reads small text and JSON files, and writes CSV fields that spreadsheets do not evaluate.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spotsne_core::Source;

use crate::{Error, Result, read_bytes};

const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Reads a small file as UTF-8, or as its byte order mark says.
pub fn read_text(source: &dyn Source, most_bytes: u64) -> Result<String> {
    if source.len() > most_bytes {
        return Err(Error::invalid(source.name(), format!("it is larger than {} MiB", most_bytes >> 20)));
    }
    let bytes = read_bytes(source, 0..source.len())?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(Error::invalid(source.name(), "it is not UTF-8 text").with_hint("save it as text, in UTF-8"));
    }
    Ok(text.into_owned())
}

/// A JSON object that starts with the version of its layout.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    #[serde(default)]
    version: u32,
    #[serde(flatten)]
    contents: T,
}

pub(crate) fn write_json(contents: &impl Serialize, version: u32) -> Vec<u8> {
    let mut text = serde_json::to_vec_pretty(&Versioned { version, contents }).expect("its keys are strings");
    text.push(b'\n');
    text
}

/// Reads what [`write_json`] wrote, at `latest_version` or before.
pub(crate) fn read_json<T: DeserializeOwned>(source: &dyn Source, latest_version: u32) -> Result<T> {
    let text = read_text(source, 256 << 20)?;
    let invalid = |cause| Error::invalid(source.name(), cause);
    if serde_json::from_str::<Versioned<()>>(&text).map_err(invalid)?.version > latest_version {
        return Err(Error::invalid(source.name(), "a later release of spotsne wrote it"));
    }
    serde_json::from_str(&text).map_err(invalid)
}

/// Appends a CSV field, with an apostrophe before anything but a number that a spreadsheet would run as a formula.
pub fn push_field(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    let text = text.as_ref();
    let is_quoted = text.iter().any(|byte| b",;\"\t\r\n".contains(byte));
    let is_number = || fast_float2::parse::<f64, _>(text).is_ok_and(f64::is_finite);
    out.extend(is_quoted.then_some(b'"'));
    if text.first().is_some_and(|&first| FORMULA_STARTS.contains(&first.into())) && !is_number() {
        out.push(b'\'');
    }
    for segment in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(segment);
        out.extend(segment.ends_with(b"\"").then_some(b'"'));
    }
    out.extend(is_quoted.then_some(b'"'));
}

/// Removes the apostrophe that [`push_field`] adds.
pub fn remove_formula_guard(field: &str) -> &str {
    field.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(field)
}
