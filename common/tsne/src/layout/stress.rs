//! Stress minimisation by stochastic gradient descent (Zheng, Pawar and Goodman 2019, doi:10.1109/TVCG.2018.2859997).

use spotsne_simd::random::Random;

use crate::rows::RowMatrix;

const EPOCH_COUNT: u32 = 40;
/// The fraction of its residual that the shortest distance is corrected by in the last epoch.
const FINAL_STEP_FRACTION: f64 = 0.1;

/// Returns positions y in `dims` dimensions that minimise Σ_{i<j} (|y_i - y_j| - d_ij)² / d_ij², for `distances` d.
pub(super) fn minimise_stress(distances: &RowMatrix, dims: usize, mut random: Random) -> RowMatrix {
    let node_count = distances.len();
    let mut positions = RowMatrix::new((0..node_count * dims).map(|_| random.normal() as f32).collect(), dims);
    let positive = distances.values.iter().copied().filter(|&distance| distance > 0.0);
    let (Some(min_distance), Some(max_distance)) = (positive.clone().reduce(f32::min), positive.reduce(f32::max))
    else {
        return positions;
    };
    let initial_rate = f64::from(max_distance * max_distance);
    let final_rate = FINAL_STEP_FRACTION * f64::from(min_distance * min_distance);

    // Pairs are visited as cyclic offsets in a permutation of the nodes, which shuffles them without listing them.
    let mut nodes: Vec<usize> = (0..node_count).collect();
    let mut offsets: Vec<usize> = (1..=node_count / 2).collect();
    for epoch in 0..EPOCH_COUNT {
        let progress = f64::from(epoch) / f64::from(EPOCH_COUNT - 1);
        let rate = (initial_rate * libm::pow(final_rate / initial_rate, progress)) as f32;
        shuffle(&mut nodes, &mut random);
        shuffle(&mut offsets, &mut random);
        for &offset in &offsets {
            for (&first, &second) in nodes.iter().zip(nodes[offset..].iter().chain(&nodes)) {
                relax_pair(&mut positions, [first, second], distances.row(first)[second], rate);
            }
        }
    }
    positions
}

/// Moves two nodes towards the distance `target`, by the fraction min(1, `rate` / `target`²) of the residual.
fn relax_pair(positions: &mut RowMatrix, nodes: [usize; 2], target: f32, rate: f32) {
    let dims = positions.width;
    let [first, second] = nodes.map(|node| node * dims);
    let values = &mut positions.values;
    let difference: [f32; 3] =
        std::array::from_fn(|axis| if axis < dims { values[first + axis] - values[second + axis] } else { 0.0 });
    let distance = difference.iter().map(|part| part * part).sum::<f32>().sqrt().max(1e-6);
    let step = (rate / (target * target)).min(1.0) * (distance - target) / (2.0 * distance);
    for axis in 0..dims {
        values[first + axis] -= step * difference[axis];
        values[second + axis] += step * difference[axis];
    }
}

/// The Fisher-Yates shuffle.
fn shuffle(items: &mut [usize], random: &mut Random) {
    for index in 1..items.len() {
        items.swap(index, random.below(index as u64 + 1) as usize);
    }
}
