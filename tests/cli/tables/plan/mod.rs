//! The preprocessing plan, on simulated files that imitate what instruments and analysis programs export.

mod compensation;
mod instruments;
mod roles;
mod scales;
mod several_files;

use serde_json::Value;
use spotsne_simd::random::Random;

use super::fcs::encode_fcs;
use crate::support::TestDirectory;

const ROW_COUNT: usize = 600;
const MARKERS: [&str; 6] = ["CD3", "CD4", "CD8", "CD19", "CD14", "CD56"];
const DETECTORS: [&str; 6] = ["FITC-A", "PE-A", "APC-A", "PerCP-A", "PE-Cy7-A", "BV421-A"];

/// A column-major table. A name such as `FITC-A|CD3` specifies the detector and the marker.
#[derive(Clone, Default)]
struct Panel(Vec<(String, Vec<f64>)>);

impl Panel {
    /// Simulates linear intensities, in which each marker is positive in half of the rows.
    fn simulate(seed: u64, brightness: f64, noise: f64) -> Self {
        let mut random = Random::new(seed, 0);
        let columns = DETECTORS.iter().zip(MARKERS).map(|(detector, marker)| {
            (format!("{detector}|{marker}"), simulate_intensities(&mut random, brightness, noise))
        });
        Self(columns.collect())
    }

    fn with_column(mut self, name: &str, value: impl FnMut(usize) -> f64) -> Self {
        self.0.push((name.to_owned(), (0..ROW_COUNT).map(value).collect()));
        self
    }

    fn map_values(mut self, function: impl Fn(f64) -> f64) -> Self {
        self.0.iter_mut().flat_map(|column| &mut column.1).for_each(|value| *value = function(*value));
        self
    }

    fn map_names(mut self, function: impl Fn(usize, &str) -> String) -> Self {
        self.0.iter_mut().enumerate().for_each(|(index, column)| column.0 = function(index, &column.0));
        self
    }

    /// Returns the transformed table that analysis programs export, with the markers as its header.
    fn to_transformed(&self) -> Self {
        self.clone().map_values(|value| (value / 150.0).asinh()).map_names(|index, _| MARKERS[index].to_owned())
    }

    fn iter_rows(&self) -> impl Iterator<Item = Vec<f64>> {
        (0..self.0[0].1.len()).map(|row| self.0.iter().map(|column| f64::from(column.1[row] as f32)).collect())
    }

    fn to_csv(&self) -> String {
        let header: Vec<_> = self.0.iter().map(|column| column.0.replace('|', " :: ")).collect();
        let rows = self.iter_rows().map(|row| Vec::from_iter(row.iter().map(f64::to_string)));
        std::iter::once(header).chain(rows).map(|fields| fields.join(",") + "\n").collect()
    }

    fn to_fcs(&self, keywords: &str) -> Vec<u8> {
        let (mut names, mut keywords) = (Vec::new(), keywords.to_owned());
        for (number, (name, _)) in (1..).zip(&self.0) {
            let (name, marker) = name.split_once('|').unwrap_or((name, ""));
            names.push(name);
            if !marker.is_empty() {
                keywords += &format!("$P{number}S/{}/", marker.replace('/', "//"));
            }
        }
        encode_fcs(&names, &self.iter_rows().flatten().collect::<Vec<_>>(), &keywords)
    }
}

fn simulate_intensities(random: &mut Random, brightness: f64, noise: f64) -> Vec<f64> {
    let mut simulate_event = || {
        let signal = (random.bits() % 2) as f64 * brightness * (0.3 * random.normal()).exp();
        signal + noise * random.normal()
    };
    (0..ROW_COUNT).map(|_| simulate_event()).collect()
}

/// Returns the `table` object of `run.json`, and the notices on stderr.
fn run_plan(directory: &TestDirectory, arguments: &str) -> (Value, String) {
    let notices =
        directory.run_expect_success(&format!("embed {arguments} --iterations 0 -o map.npy --report run.json")).stderr;
    (directory.read_json("run.json")["table"].take(), notices)
}

/// Returns the names of the embedded columns, joined by commas.
fn list_embedded(table: &Value) -> String {
    Vec::from_iter(table["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap())).join(",")
}

/// Returns the mean of each column that `inspect` would embed, after compensation.
fn inspect_means(directory: &TestDirectory, arguments: &str) -> Vec<f64> {
    let summary = directory.run_inspect(arguments);
    let embedded = summary["columns"].as_array().unwrap().iter().filter(|column| column["use"] == "embedded");
    embedded.map(|column| column["mean"].as_f64().unwrap()).collect()
}
