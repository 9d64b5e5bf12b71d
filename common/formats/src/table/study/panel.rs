//! The panel of `--panel`, in CATALYST's layout: a row for each channel.

use spotsne_core::Source;

use crate::table::text::{Sheet, SheetRow, find_header_column, is_missing, parse_any};
use crate::{Error, Result};

const CHANNEL_HEADERS: [&str; 5] = ["fcscolname", "channel", "channelname", "detector", "metal"];
const MARKER_HEADERS: [&str; 4] = ["antigen", "marker", "markername", "target"];
const CLASS_HEADERS: [&str; 3] = ["markerclass", "class", "role"];
const COFACTOR_HEADERS: [&str; 2] = ["cofactor", "cofactors"];
const MAX_CHANNEL_COUNT: usize = 4096;

pub struct Panel {
    pub name: String,
    pub has_classes: bool,
    pub channels: Vec<PanelChannel>,
}

pub struct PanelChannel {
    pub line: u64,
    pub name: String,
    /// May be empty.
    pub marker: String,
    /// Its class is `type`, or the panel has no classes.
    pub is_embedded: bool,
    /// 0 is no transform.
    pub cofactor: Option<f64>,
}

impl Panel {
    pub fn read(source: &dyn Source) -> Result<Self> {
        let is_header = |row: &[String], _: &[String]| find_header_column(row, &CHANNEL_HEADERS).is_some();
        let sheet = Sheet::read(source, "a header with fcs_colname", is_header)?;
        if sheet.rows.len() > MAX_CHANNEL_COUNT {
            let problem = format!("it has {} rows, and the limit is {MAX_CHANNEL_COUNT}", sheet.rows.len());
            return Err(Error::invalid(&sheet.name, problem));
        }
        let columns = [&CHANNEL_HEADERS[..], &MARKER_HEADERS, &CLASS_HEADERS, &COFACTOR_HEADERS]
            .map(|names| find_header_column(&sheet.header, names));
        let parse_row = |row: &SheetRow| {
            let [name, marker, class, cofactor] = columns.map(|column| column.map(|column| row.get_field(column)));
            let name =
                name.filter(|name| !name.is_empty()).ok_or_else(|| sheet.reject_row(row, "fcs_colname is empty"))?;
            let is_embedded = match class.map(str::to_lowercase).as_deref() {
                None | Some("type") => true,
                Some(class) if class == "state" || is_missing(class) => false,
                Some(class) => {
                    let problem = format!("marker_class must be type, state or none, got {class:?}");
                    return Err(sheet.reject_row(row, problem));
                }
            };
            let cofactor = cofactor.filter(|text| !is_missing(text)).map(parse_cofactor).transpose();
            Ok(PanelChannel {
                line: row.line,
                name: name.to_owned(),
                marker: marker.filter(|text| !is_missing(text)).unwrap_or_default().to_owned(),
                is_embedded,
                cofactor: cofactor.map_err(|problem| sheet.reject_row(row, problem))?,
            })
        };
        let channels: Vec<_> = sheet.rows.iter().map(parse_row).collect::<Result<_>>()?;
        Ok(Self { name: sheet.name, has_classes: columns[2].is_some(), channels })
    }
}

fn parse_cofactor(text: &str) -> Result<f64, String> {
    let has_three_digit_group = text.rsplit_once(['.', ',']).is_some_and(|(_, digits)| digits.len() == 3);
    match parse_any(text) {
        Some(cofactor) if has_three_digit_group && cofactor >= 1.0 => {
            Err(format!("the mark in the cofactor {text:?} may set off decimals or thousands; write 1500 or 1.5"))
        }
        Some(cofactor) if cofactor >= 0.0 => Ok(cofactor),
        _ => Err(format!("cofactor must be a number above 0, or 0 for no transform, got {text:?}")),
    }
}
