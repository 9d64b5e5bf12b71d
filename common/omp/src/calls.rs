//! Calls candidate spots by the original method's thresholds, then by a target-decoy false discovery rate (FDR).

use serde::{Deserialize, Serialize};

/// Default target for the false discovery rate.
const DEFAULT_FDR: f64 = 0.01;
/// The default threshold counts each decoy spot this many times. In tissue, false calls cluster on the few codes that
/// are near abundant genes, which a small set of decoys usually lacks.
const DEFAULT_DECOY_FACTOR: u64 = 3;
/// Cap on the quality threshold for the default FDR. Decoy spots above it are misassigned real molecules.
pub const MAX_DEFAULT_QUALITY: f32 = 20.0;
/// Floor of that threshold. Candidates below it are debris or contradict their code, however few the decoys there.
const MIN_DEFAULT_QUALITY: f32 = 3.0;
/// Quality margin above the best decoy; in pure noise, the best gene peak rarely exceeds it.
const DECOY_QUALITY_MARGIN: f32 = 5.0;
/// Histogram resolution: bins are 0.1 quality units wide.
pub const BINS_PER_QUALITY: f32 = 10.0;
/// Quality is at most 46, the maximum neighbour count.
const BIN_COUNT: usize = 461;

/// The metrics that [`CallThresholds`] tests.
#[derive(Clone, Copy, Debug)]
pub struct SpotMetrics {
    pub neighbour_count: u32,
    pub intensity: f32,
    pub score: f32,
    /// Maximum coefficient magnitude at the pixel, minus this gene's coefficient.
    pub coefficient_gap: f32,
}

/// Exclusive lower bounds on a spot's metrics. The field names are keys of the JSON outputs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallThresholds {
    pub min_neighbours: u32,
    pub min_intensity: f32,
    pub min_score: f32,
}

impl Default for CallThresholds {
    fn default() -> CallThresholds {
        CallThresholds { min_neighbours: 10, min_intensity: 0.005, min_score: 1.1 }
    }
}

impl CallThresholds {
    /// Applies the decision rule of the original method, with its published constants.
    pub fn accepts_spot(
        &self,
        SpotMetrics { neighbour_count, intensity, score, coefficient_gap }: SpotMetrics,
    ) -> bool {
        let meets_minimums =
            neighbour_count > self.min_neighbours && intensity > self.min_intensity && score > self.min_score;
        let has_strong_metric = neighbour_count > 18 || intensity > 0.5 || score > 4.3;
        let is_dominant = coefficient_gap == 0.0
            || neighbour_count > 28
            || score > 6.9
            || intensity > (1.0 + (coefficient_gap / 0.27).round()) / 100.0;
        meets_minimums && has_strong_metric && is_dominant
    }
}

/// Histograms of spot quality for genes and for decoys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QualityHistogram {
    pub gene_counts: Vec<u64>,
    pub decoy_counts: Vec<u64>,
}

impl Default for QualityHistogram {
    fn default() -> QualityHistogram {
        QualityHistogram { gene_counts: vec![0; BIN_COUNT], decoy_counts: vec![0; BIN_COUNT] }
    }
}

impl QualityHistogram {
    pub fn add_spot(&mut self, quality: f32, is_decoy: bool) {
        // The product may round across a bin edge; comparing with the edge keeps bins consistent with thresholds.
        let nearest = ((quality * BINS_PER_QUALITY).round() as usize).min(BIN_COUNT - 1);
        let bin = nearest.saturating_sub(usize::from(quality < compute_bin_edge(nearest)));
        let counts = if is_decoy { &mut self.decoy_counts } else { &mut self.gene_counts };
        counts[bin] += 1;
    }

    /// Returns the threshold for the default FDR, capped at [`MAX_DEFAULT_QUALITY`] unless the FDR there exceeds 0.5.
    pub fn find_default_threshold(&self, decoy_weight: f64) -> f32 {
        // Noise yields decoys and genes at equal rates. A pseudocount of 3 guards against a chance excess of genes.
        let noise_threshold = self.search_threshold(MAX_DEFAULT_QUALITY, 0.5, [1, 3], decoy_weight);
        self.search_threshold(MIN_DEFAULT_QUALITY, DEFAULT_FDR, [DEFAULT_DECOY_FACTOR, 1], decoy_weight)
            .min(noise_threshold)
    }

    /// Returns the minimum quality q with (decoys(≥ q) + 1) · `decoy_weight` ≤ `rate` · genes(≥ q).
    ///
    /// The pseudocount of 1 is that of Barber and Candès's knockoff+ filter.
    pub fn find_fdr_threshold(&self, rate: f64, decoy_weight: f64) -> f32 {
        self.search_threshold(0.0, rate, [1, 1], decoy_weight)
    }

    /// Searches upwards from `min_quality`. If no bin meets `rate`, returns a threshold above every decoy.
    fn search_threshold(
        &self,
        min_quality: f32,
        rate: f64,
        [decoy_factor, pseudocount]: [u64; 2],
        decoy_weight: f64,
    ) -> f32 {
        let count_from = |bin: usize, counts: &[u64]| counts[bin..].iter().sum::<u64>();
        let meets_rate = |&bin: &usize| {
            (decoy_factor * count_from(bin, &self.decoy_counts) + pseudocount) as f64 * decoy_weight
                <= rate * count_from(bin, &self.gene_counts) as f64
        };
        let to_bin = |quality: f32| (quality * BINS_PER_QUALITY) as usize;
        let max_decoy_bin = self.decoy_counts.iter().rposition(|&count| count > 0).unwrap_or(0);
        let fallback_bin = (max_decoy_bin + to_bin(DECOY_QUALITY_MARGIN)).max(to_bin(MAX_DEFAULT_QUALITY));
        compute_bin_edge((to_bin(min_quality)..BIN_COUNT).find(meets_rate).unwrap_or(fallback_bin))
    }
}

/// The spots of one code whose quality exceeds [`MAX_DEFAULT_QUALITY`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HighQualitySpots {
    count: u64,
    excess_sum: f64,
}

impl HighQualitySpots {
    pub fn add_spot(&mut self, quality: f32) {
        if quality > MAX_DEFAULT_QUALITY {
            self.count += 1;
            self.excess_sum += f64::from(quality - MAX_DEFAULT_QUALITY);
        }
    }
}

/// Returns the indices of the `decoys` that equal the code of a gene that the codebook lacks.
///
/// Such a decoy has far more spots than the median one, of the same quality as the genes'. They are real molecules, and
/// would inflate the FDR. If the decoys are like this almost as often as the genes, the codebook is wrong, and none is
/// returned.
pub fn find_expressed_decoys(genes: &[HighQualitySpots], decoys: &[HighQualitySpots]) -> Vec<usize> {
    const MIN_SPOT_COUNT: u64 = 3;
    const MIN_COUNT_RATIO: u64 = 3;
    const MIN_QUALITY_RATIO: f64 = 0.65;
    const MAX_FREQUENCY_RATIO: f64 = 0.5;
    let mut counts: Vec<u64> = decoys.iter().map(|decoy| decoy.count).collect();
    counts.sort_unstable();
    let min_count = MIN_SPOT_COUNT + MIN_COUNT_RATIO * counts.get(counts.len() / 2).unwrap_or(&0);
    let (count, excess_sum) = genes.iter().fold((0, 0.0), |sum, gene| (sum.0 + gene.count, sum.1 + gene.excess_sum));
    let min_excess = MIN_QUALITY_RATIO * excess_sum / count.max(1) as f64;
    let is_expressed =
        |code: &HighQualitySpots| code.count >= min_count && code.excess_sum >= min_excess * code.count as f64;
    let indices: Vec<usize> = (0..decoys.len()).filter(|&index| is_expressed(&decoys[index])).collect();
    let gene_frequency = genes.iter().filter(|gene| is_expressed(gene)).count() as f64 / genes.len() as f64;
    let is_rare = indices.len() as f64 <= MAX_FREQUENCY_RATIO * gene_frequency * decoys.len() as f64;
    if is_rare { indices } else { Vec::new() }
}

fn compute_bin_edge(bin: usize) -> f32 {
    bin as f32 / BINS_PER_QUALITY
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fdr_threshold_is_lowest_that_meets_target() {
        let mut histogram = QualityHistogram::default();
        (0..100).for_each(|_| histogram.add_spot(30.0, false));
        [8.09, 8.1, 12.3, 40.0].into_iter().for_each(|quality| histogram.add_spot(quality, true));
        let threshold = |rate| histogram.find_fdr_threshold(rate, 2.0);
        assert_eq!(
            [threshold(0.1), threshold(0.08), threshold(0.06), threshold(0.04), threshold(0.02)],
            [0.0, 8.1, 8.2, 12.4, 45.0]
        );
        assert_eq!(histogram.find_default_threshold(2.0), MAX_DEFAULT_QUALITY);
    }

    #[test]
    fn default_threshold_counts_decoys_three_times() {
        let mut histogram = QualityHistogram::default();
        (0..1000).for_each(|_| histogram.add_spot(30.0, false));
        [6.0, 8.0, 10.0, 12.0].into_iter().for_each(|quality| histogram.add_spot(quality, true));
        assert_eq!([histogram.find_fdr_threshold(0.01, 2.0), histogram.find_default_threshold(2.0)], [0.0, 10.1]);
    }

    #[test]
    fn default_threshold_rejects_genes_marginally_above_decoys() {
        let mut histogram = QualityHistogram::default();
        [17.0, 19.0, 20.5, 21.0, 21.5, 22.0].into_iter().for_each(|quality| histogram.add_spot(quality, false));
        assert_eq!(histogram.find_default_threshold(2.0), MAX_DEFAULT_QUALITY);
        histogram.add_spot(19.5, true);
        assert_eq!(histogram.find_default_threshold(2.0), 24.5);
    }

    #[test]
    fn required_intensity_increases_with_coefficient_gap() {
        let passes = |coefficient_gap, intensity| {
            CallThresholds::default().accepts_spot(SpotMetrics {
                neighbour_count: 20,
                intensity,
                score: 3.0,
                coefficient_gap,
            })
        };
        assert!(passes(0.0, 0.006) && passes(0.1, 0.011) && passes(0.2, 0.021));
        assert!(!passes(0.0, 0.005) && !passes(0.1, 0.01) && !passes(0.2, 0.02));
    }
}
