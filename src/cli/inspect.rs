//! `spotsne inspect`: what an input holds, and what would be used.

use std::io::{self, Write};

use serde_json::Value;
use spotsne_formats::phrases::format_list;

use super::progress::escape_control_characters;
use crate::inspect::{Description, InspectOptions, Summary, inspect_inputs};

#[derive(clap::Args)]
#[command(after_help = "Besides tables, it reads experiment.toml, codebooks and images.

Examples:
  spotsne inspect sample1.fcs --exclude 'DNA*'
  spotsne inspect experiment.toml")]
pub struct Args {
    /// Print a line of JSON for each file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: InspectOptions,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut out = io::stdout().lock();
        for (name, description) in inspect_inputs(self.options)? {
            match &description {
                _ if self.json => writeln!(out, "{}", serde_json::to_string(&description)?)?,
                Description::Other(properties) => print_properties(&mut out, &name, properties)?,
                Description::Table(summary) => print_table(&mut out, &name, summary)?,
            }
        }
        Ok(())
    }
}

fn print_properties(out: &mut impl Write, file: &str, properties: &Value) -> io::Result<()> {
    const MAX_SHOWN: usize = 12;
    writeln!(out, "{file}:")?;
    let text =
        |value: &Value| escape_control_characters(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    for (name, value) in properties.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        match name.as_str() {
            "notices" => items.iter().try_for_each(|notice| writeln!(out, "note: {}", text(notice)))?,
            _ => writeln!(out, "  {name}: {}", format_list(items.iter().map(text), MAX_SHOWN))?,
        }
    }
    Ok(())
}

fn print_table(out: &mut impl Write, file: &str, summary: &Summary) -> io::Result<()> {
    const MAX_SHOWN: usize = 100;
    let Summary { rows, columns, other_columns, notices, .. } = summary;
    writeln!(out, "{file}: {rows} rows, {} columns", columns.len() + other_columns.len())?;
    let shown: Vec<_> = columns.iter().take(MAX_SHOWN).chain(other_columns.iter().take(MAX_SHOWN)).collect();
    let name_width = shown.iter().map(|column| column.name.chars().count()).fold(6, usize::max).min(60);
    let label_width = shown.iter().map(|column| column.label.chars().count()).fold(5, usize::max).min(60);
    writeln!(out, "  {:name_width$}  {:label_width$}  {:>14}  {:8}  reason", "column", "label", "mean", "use")?;
    for column in &shown {
        let (name, label) = (escape_control_characters(&column.name), escape_control_characters(&column.label));
        let mean = column.mean.map_or(String::new(), |mean| format!("{mean:.4}"));
        let usage: &str = column.usage.into();
        let transform = column.cofactor.map_or(String::new(), |cofactor| format!("; arcsinh(x / {cofactor})"));
        let reason = escape_control_characters(&column.reason);
        writeln!(out, "  {name:name_width$}  {label:label_width$}  {mean:>14}  {usage:8}  {reason}{transform}")?;
    }
    match columns.len() + other_columns.len() - shown.len() {
        0 => {}
        more => writeln!(out, "  and {more} more; --json lists them all")?,
    }
    notices.iter().try_for_each(|notice| writeln!(out, "note: {notice}"))
}
