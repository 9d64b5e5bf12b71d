//! Applies `--panel` to the matched columns: their markers, which are embedded, and their cofactors.

use std::collections::HashMap;

use spotsne_core::Error;

use super::compensation::find_channel;
use super::matching::MatchedTable;
use super::names::ChannelName;
use super::selection::list_titles;
use crate::phrases;
use crate::table::Column;
use crate::table::study::{Panel, PanelChannel};
use crate::table::transform::RowTransform;

/// Indices are those of the matched table's columns.
pub struct MatchedPanel<'a> {
    /// In the panel's order.
    pub features: Vec<usize>,
    channels: HashMap<usize, &'a PanelChannel>,
}

impl<'a> MatchedPanel<'a> {
    /// Gives the columns of `table` the panel's markers.
    pub fn new(table: &mut MatchedTable, panel: &'a Panel, notices: &mut Vec<String>) -> Result<Self, Error> {
        let parsed_names: Vec<_> = table.columns.iter().map(ChannelName::parse).collect();
        let (mut matched, mut absent_names) = (Self { features: Vec::new(), channels: HashMap::new() }, Vec::new());
        for channel in &panel.channels {
            let PanelChannel { line, name, .. } = channel;
            let find_isotope = || {
                let isotope = ChannelName::parse(&Column::new(name, true)).isotope?;
                parsed_names.iter().position(|parsed| parsed.isotope.as_ref() == Some(&isotope))
            };
            match find_channel(&table.columns, &parsed_names, name, &[]).or_else(find_isotope) {
                Some(column) => {
                    if let Some(other) = matched.channels.insert(column, channel) {
                        let (first, name) = (other.line, &table.columns[column].name);
                        return Err(Error::invalid(
                            &panel.name,
                            format!("lines {first} and {line} both describe {name}"),
                        ));
                    }
                    matched.features.extend(channel.is_embedded.then_some(column));
                }
                None if channel.is_embedded => {
                    let problem = format!("line {line}: {} has no channel {name:?}", table.get_file_name(0));
                    let hint = format!("it has {}", list_titles(&table.columns));
                    return Err(Error::invalid(&panel.name, problem).with_hint(hint));
                }
                None => absent_names.push(name.clone()),
            }
        }
        notices.extend(phrases::format_name_notice(&format!("{} lists absent channels", panel.name), &absent_names));
        if !panel.has_classes {
            notices.push(format!("{} has no column marker_class, so all its channels have the class type", panel.name));
        }
        for (&column, channel) in matched.channels.iter().filter(|(_, channel)| !channel.marker.is_empty()) {
            table.columns[column].marker.clone_from(&channel.marker);
        }
        Ok(matched)
    }

    pub fn get_cofactor(&self, column: usize) -> Option<f64> {
        self.channels.get(&column)?.cofactor
    }

    /// Replaces the planned cofactors of the `embedded` columns. Where only some files were found to be transformed
    /// already, those stay as they are.
    pub fn apply_cofactors(&self, embedded: &[usize], transforms: &mut [RowTransform]) {
        for (feature, &column) in embedded.iter().enumerate() {
            let Some(cofactor) = self.get_cofactor(column) else { continue };
            transforms.iter_mut().for_each(|transform| transform.cofactors.resize(embedded.len(), 0.0));
            let has_linear_file = transforms.iter().any(|transform| transform.cofactors[feature] > 0.0);
            for transform in transforms.iter_mut().filter(|it| !has_linear_file || it.cofactors[feature] > 0.0) {
                transform.cofactors[feature] = cofactor;
            }
        }
    }
}
