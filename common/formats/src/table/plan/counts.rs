//! Decides how counts are normalised: equal totals, ln(1 + x), and the most variable genes of all files.

use spotsne_core::Error;

use super::distribution::{Distribution, find_median};
use super::matching::MatchedTable;
use crate::table::transform::{RowTransform, invert_logarithm, normalise_count};

const MAX_GENE_COUNT: usize = 2000;
/// ln(1 + x) and log2(1 + x) of counts per million stay below this.
const MAX_LOGARITHM: f64 = 20.0;
/// Counts that a correction has made fractional are still mostly zeros.
const MIN_ZERO_FRACTION: f64 = 0.25;
/// Files that were normalised to totals within this ratio are on one scale.
const MAX_TOTAL_RATIO: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum CountScale {
    Counts,
    /// ln(1 + x) of counts that were scaled to this total.
    LogNormalised(f64),
    /// Non-negative, and neither of the above.
    Other,
    Signed,
}

impl CountScale {
    fn describe(self) -> &'static str {
        match self {
            Self::Counts => "holds raw counts",
            Self::LogNormalised(_) => "is already log-normalised",
            Self::Other => "is already transformed",
            Self::Signed => "has negative values, so it is already scaled",
        }
    }
}

/// Sets the steps for counts in each file's transform, and returns the reason for each file.
///
/// `all_genes` are the columns over which a file may have been normalised, and `features` those to embed.
pub fn plan_normalisation(
    table: &MatchedTable,
    (all_genes, features): (&[usize], &[usize]),
    is_forced: bool,
    transforms: &mut [RowTransform],
) -> Result<Vec<String>, Error> {
    let files = 0..table.files.len();
    let mut scales: Vec<_> =
        files.clone().map(|file| classify_file(table, file, if is_forced { features } else { all_genes })).collect();
    let find_file = |scales: &[Option<CountScale>], test: &dyn Fn(CountScale) -> bool| {
        scales.iter().position(|it| it.is_some_and(test))
    };
    if is_forced {
        if let Some(file) = find_file(&scales, &|it| it == CountScale::Signed) {
            return Err(Error::bad_input(format!(
                "{} has negative values, so they are not counts",
                table.get_file_name(file)
            )));
        }
        let has_counts = find_file(&scales, &|it| it == CountScale::Counts).is_some();
        for scale in
            scales.iter_mut().flatten().filter(|it| !(has_counts && matches!(it, CountScale::LogNormalised(_))))
        {
            *scale = CountScale::Counts;
        }
    }
    let is_recoverable = |it| matches!(it, CountScale::Counts | CountScale::LogNormalised(_));
    let incompatible = [
        (find_file(&scales, &|it| it == CountScale::Counts), find_file(&scales, &|it| !is_recoverable(it))),
        (find_file(&scales, &|it| it == CountScale::Signed), find_file(&scales, &|it| it != CountScale::Signed)),
    ];
    if let Some(pair) = incompatible.into_iter().find_map(|(first, second)| Some([first?, second?])) {
        let [first, second] =
            pair.map(|file| format!("{} {}", table.get_file_name(file), scales[file].map_or("", CountScale::describe)));
        return Err(Error::bad_input(format!("{first}, but {second}")).with_hint(
            "choose a layer of raw counts with --matrix, or embed the values as they are with --no-normalise",
        ));
    }

    let log_totals = Distribution::new(
        scales
            .iter()
            .filter_map(|it| if let Some(CountScale::LogNormalised(total)) = it { Some(*total) } else { None }),
    );
    let needs_normalising = scales.contains(&Some(CountScale::Counts))
        || log_totals.get_max() > MAX_TOTAL_RATIO * log_totals.get_min()
            && scales.iter().flatten().all(|&it| is_recoverable(it));
    let describe_file = |file: usize| format!("it {}", scales[file].map_or("has no counts", CountScale::describe));
    if !needs_normalising {
        return Ok(files.map(describe_file).collect());
    }
    for (transform, scale) in transforms.iter_mut().zip(&scales) {
        transform.inverts_logarithm = matches!(scale, Some(CountScale::LogNormalised(_)));
    }
    let row_totals: Vec<_> =
        files.clone().map(|file| sum_rows(table, file, features, transforms[file].inverts_logarithm)).collect();
    let count_total = find_median(row_totals.iter().flatten().copied().filter(|&total| total > 0.0)).unwrap_or(1.0);
    transforms.iter_mut().for_each(|transform| transform.count_total = count_total);
    if features.len() > MAX_GENE_COUNT {
        let genes = select_variable_genes(table, features, transforms, &row_totals);
        transforms.iter_mut().for_each(|transform| transform.genes.clone_from(&genes));
    }
    Ok(files.map(|file| if is_forced { "--normalise is given".to_owned() } else { describe_file(file) }).collect())
}

fn iter_entries<'a>(
    table: &'a MatchedTable,
    file: usize,
    columns: &'a [usize],
) -> impl Iterator<Item = (usize, f64)> + 'a {
    let indices = columns.iter().filter_map(move |&column| table.get_file_index(file, column));
    indices.flat_map(move |index| table.files[file].sample.iter_entries(index))
}

/// The total of each sampled row. NaN for a row with an unreadable value.
fn sum_rows(table: &MatchedTable, file: usize, columns: &[usize], inverts_logarithm: bool) -> Vec<f64> {
    let mut totals = vec![0.0; table.files[file].sample.row_count];
    for (row, value) in iter_entries(table, file, columns) {
        totals[row] += if inverts_logarithm && !value.is_nan() { invert_logarithm(value) } else { value };
    }
    totals
}

/// `None` if the file's sample has nothing but zeros.
fn classify_file(table: &MatchedTable, file: usize, genes: &[usize]) -> Option<CountScale> {
    let (mut value_count, mut fractional_count, mut near_integer_count, mut minimum, mut maximum) =
        (0, 0, 0, 0f64, 0f64);
    for (_, value) in iter_entries(table, file, genes).filter(|(_, value)| value.is_finite()) {
        value_count += 1;
        fractional_count += usize::from(value.fract() != 0.0);
        near_integer_count += usize::from(value.fract() > 0.8);
        (minimum, maximum) = (minimum.min(value), maximum.max(value));
    }
    if value_count == 0 {
        return None;
    } else if minimum < 0.0 {
        return Some(CountScale::Signed);
    } else if fractional_count == 0 {
        return Some(CountScale::Counts);
    }
    if maximum <= MAX_LOGARITHM {
        let totals = Distribution::new(sum_rows(table, file, genes, true).into_iter().filter(|&total| total > 0.0));
        // Genes that were filtered out after normalisation leave the totals slightly unequal.
        if totals.get_quantile(0.9) < MAX_TOTAL_RATIO * totals.get_quantile(0.1) {
            return Some(CountScale::LogNormalised(totals.get_quantile(0.5)));
        }
    }
    let zero_fraction = 1.0 - value_count as f64 / (genes.len() * table.files[file].sample.row_count) as f64;
    // Subtracting ambient RNA from small counts leaves them just below integers.
    let resembles_counts = maximum > MAX_LOGARITHM || 2 * near_integer_count > fractional_count;
    Some(if resembles_counts && zero_fraction >= MIN_ZERO_FRACTION { CountScale::Counts } else { CountScale::Other })
}

/// The indices in `features` of the genes with the largest variance after normalisation, in ascending order.
fn select_variable_genes(
    table: &MatchedTable,
    features: &[usize],
    transforms: &[RowTransform],
    row_totals: &[Vec<f64>],
) -> Vec<u32> {
    let row_count = row_totals.iter().flatten().filter(|total| total.is_finite()).count() as f64;
    let compute_variance = |gene: &usize| {
        let (mut sum, mut square_sum) = (0.0, 0.0);
        for (file, (transform, totals)) in transforms.iter().zip(row_totals).enumerate() {
            for (row, value) in
                iter_entries(table, file, std::slice::from_ref(gene)).filter(|(row, _)| totals[*row] > 0.0)
            {
                let count = if transform.inverts_logarithm { invert_logarithm(value) } else { value };
                let normalised = normalise_count(count, totals[row], transform.count_total);
                (sum, square_sum) = (sum + normalised, square_sum + normalised * normalised);
            }
        }
        square_sum - sum * sum / row_count
    };
    let variances: Vec<_> = features.iter().map(compute_variance).collect();
    let mut genes: Vec<_> = (0..features.len() as u32).collect();
    genes.sort_by(|&a, &b| variances[b as usize].total_cmp(&variances[a as usize]));
    genes.truncate(MAX_GENE_COUNT);
    genes.sort_unstable();
    genes
}
