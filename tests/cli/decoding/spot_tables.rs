//! Parses spot tables and computes agreement metrics between them.

use std::collections::{BTreeMap, HashMap};

/// A row of an unquoted CSV file, keyed by lower-case column name.
pub struct Row(HashMap<String, String>);

impl Row {
    pub fn get_gene(&self) -> &str {
        &self.0["gene"]
    }

    #[track_caller]
    pub fn get_number(&self, column: &str) -> f64 {
        self.0[column].parse().unwrap()
    }

    /// Returns the Euclidean distance in y and x.
    pub fn compute_distance(&self, other: &Row) -> f64 {
        (self.get_number("y") - other.get_number("y")).hypot(self.get_number("x") - other.get_number("x"))
    }
}

pub fn parse_rows(text: &str) -> Vec<Row> {
    let mut lines = text.lines();
    let header = lines.next().unwrap().to_lowercase();
    let parse_row =
        |line: &str| Row(header.split(',').map(str::to_owned).zip(line.split(',').map(str::to_owned)).collect());
    lines.map(parse_row).collect()
}

fn group_by_gene(rows: &[Row]) -> BTreeMap<&str, Vec<[f64; 2]>> {
    let mut genes = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| genes.entry(row.get_gene()).or_default().push([row.get_number("y"), row.get_number("x")]));
    genes
}

/// Returns the F1 score under greedy one-to-one matching of same-gene spots within 2 pixels.
pub fn compute_f1(reference: &[Row], calls: &[Row]) -> f64 {
    let (mut unmatched, mut match_count) = (group_by_gene(reference), 0);
    for (gene, positions) in group_by_gene(calls) {
        let candidates = unmatched.entry(gene).or_default();
        for [y, x] in positions {
            let distances = candidates.iter().map(|position| (position[0] - y).hypot(position[1] - x)).enumerate();
            if let Some((nearest, _)) =
                distances.filter(|candidate| candidate.1 <= 2.0).min_by(|a, b| a.1.total_cmp(&b.1))
            {
                candidates.swap_remove(nearest);
                match_count += 1;
            }
        }
    }
    f64::from(2 * match_count) / (reference.len() + calls.len()) as f64
}

/// Returns the Pearson correlation of the per-gene spot counts.
pub fn compute_count_correlation(reference: &[Row], calls: &[Row]) -> f64 {
    let mut totals = BTreeMap::<_, [f64; 2]>::new();
    for (side, rows) in [reference, calls].into_iter().enumerate() {
        rows.iter().for_each(|row| totals.entry(row.get_gene()).or_default()[side] += 1.0);
    }
    let means = [reference, calls].map(|rows| rows.len() as f64 / totals.len() as f64);
    let compute_moment =
        |a: usize, b: usize| totals.values().map(|counts| (counts[a] - means[a]) * (counts[b] - means[b])).sum::<f64>();
    compute_moment(0, 1) / (compute_moment(0, 0) * compute_moment(1, 1)).sqrt()
}
