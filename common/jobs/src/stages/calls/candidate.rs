//! Candidate spots as blobs store them: an array of [`Spot`].

use spotsne_core::{BlobRange, Result};
use spotsne_formats::decode_summary::ExperimentSummary;
use spotsne_formats::spots::{Spot, SpotTable};
use spotsne_omp::calls::SpotMetrics;
use spotsne_runtime::TaskContext;

pub(super) const CANDIDATE_BYTES: usize = size_of::<Spot>();
const CANDIDATES_PER_READ: usize = 1 << 13;

/// Rounds to the precision of candidates.csv, so that thresholds give the same calls from the blob and from the file.
pub fn create_candidate(spot: &spotsne_omp::Spot, tile: u32, position: [f64; 3]) -> Spot {
    let round_to_hundredths = |value: f64| (value * 100.0).round() / 100.0 + 0.0;
    // Rounding up keeps a metric on its side of any threshold with at most 4 decimals.
    let round_metric = |value: f32| ((f64::from(value) * 1e4).ceil() / 1e4 + 0.0) as f32;
    let [y, x, z] = position.map(round_to_hundredths);
    Spot {
        y,
        x,
        z,
        disagreeing_rounds: spot.disagreeing_rounds,
        gene: spot.peak.gene as u32,
        tile,
        score: round_metric(spot.score),
        intensity: round_metric(spot.intensity),
        quality: round_to_hundredths(spot.quality.into()) as f32,
        coefficient: round_metric(spot.peak.coefficient),
        coefficient_gap: round_metric(spot.coefficient_gap),
        inner_count: spot.peak.inner_count.into(),
        outer_count: spot.peak.outer_count.into(),
    }
}

pub fn create_spot_table(experiment: &ExperimentSummary) -> SpotTable {
    let gene_names = experiment.gene_names.iter().chain(&experiment.decoy_names).cloned().collect();
    SpotTable {
        gene_names,
        real_gene_count: experiment.gene_names.len(),
        has_z: experiment.has_z,
        pixel_size: experiment.pixel_size,
    }
}

pub(super) fn get_metrics(
    &Spot { inner_count, outer_count, intensity, score, coefficient_gap, .. }: &Spot,
) -> SpotMetrics {
    let neighbour_count = 2 * u32::from(inner_count) + u32::from(outer_count);
    SpotMetrics { neighbour_count, intensity, score, coefficient_gap }
}

/// Visits the candidates in `blobs` in order, with bounded memory.
pub(super) fn visit_candidates(
    context: &TaskContext,
    blobs: &[BlobRange],
    mut visit: impl FnMut(Spot) -> Result<()>,
) -> Result<()> {
    for chunk in blobs.iter().flat_map(|blob| blob.chunks(CANDIDATES_PER_READ * CANDIDATE_BYTES)) {
        let bytes = context.read_range(chunk)?;
        bytes
            .as_chunks::<CANDIDATE_BYTES>()
            .0
            .iter()
            .try_for_each(|bytes| visit(bytemuck::pod_read_unaligned(bytes)))?;
    }
    Ok(())
}
