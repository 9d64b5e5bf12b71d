//! A direct, unoptimised implementation of the definition of t-SNE.

use spotsne_tsne::rows::RowMatrix;

pub fn squared_distance(left: &[f32], true_count: &[f32]) -> f64 {
    left.iter().zip(true_count).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

/// The `count` rows nearest to a row, with their squared distances, nearest first.
pub fn find_neighbours(table: &RowMatrix, row: usize, count: usize) -> Vec<(usize, f64)> {
    let others = (0..table.len()).filter(|&other| other != row);
    let mut all: Vec<_> = others.map(|other| (other, squared_distance(table.row(row), table.row(other)))).collect();
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    all.truncate(count);
    all
}

pub fn compute_entropy(affinities: impl IntoIterator<Item = f64>) -> f64 {
    affinities.into_iter().filter(|&affinity| affinity > 0.0).map(|affinity| -affinity * affinity.ln()).sum()
}

/// The joint affinities p_ij, as a full matrix.
pub fn compute_joint_affinities(table: &RowMatrix, perplexity: f64) -> Vec<Vec<f64>> {
    let rows = table.len();
    let mut joint = vec![vec![0.0; rows]; rows];
    for (row, nearest) in (0..rows).map(|row| (row, find_neighbours(table, row, (3.0 * perplexity) as usize))) {
        let compute_affinities_at = |log_precision: f64| {
            let weights: Vec<_> =
                nearest.iter().map(|item| (log_precision.exp() * (nearest[0].1 - item.1)).exp()).collect();
            let total: f64 = weights.iter().sum();
            weights.into_iter().map(move |weight| weight / total)
        };
        let (mut low, mut high) = (-40.0, 40.0);
        for _ in 0..60 {
            let middle = (low + high) / 2.0;
            *(if compute_entropy(compute_affinities_at(middle)) > perplexity.ln() { &mut low } else { &mut high }) =
                middle;
        }
        for (&(other, _), affinity) in nearest.iter().zip(compute_affinities_at(low)) {
            joint[row][other] += affinity / (2 * rows) as f64;
            joint[other][row] += affinity / (2 * rows) as f64;
        }
    }
    joint
}

pub struct Forces {
    /// Σ p w (y_i - y_j) and Σ w² (y_i - y_j) / Z, row-major.
    pub attraction: Vec<f64>,
    pub repulsion: Vec<f64>,
    pub kld: f64,
}

pub fn compute_forces(joint: &[Vec<f64>], embedding: &RowMatrix, exaggeration: f64) -> Forces {
    let kernel = |i: usize, j: usize| 1.0 / (1.0 + squared_distance(embedding.row(i), embedding.row(j)));
    let pairs =
        || (0..embedding.len()).flat_map(|i| (0..embedding.len()).filter(move |&j| j != i).map(move |j| (i, j)));
    let z: f64 = pairs().map(|(i, j)| kernel(i, j)).sum();
    let mut forces = Forces {
        attraction: vec![0.0; embedding.values.len()],
        repulsion: vec![0.0; embedding.values.len()],
        kld: 0.0,
    };
    for (i, j) in pairs() {
        let (p, w) = (exaggeration * joint[i][j], kernel(i, j));
        if p > 0.0 {
            forces.kld += p * (p * z / w).ln();
        }
        for axis in 0..embedding.width {
            let difference = f64::from(embedding.row(i)[axis]) - f64::from(embedding.row(j)[axis]);
            forces.attraction[i * embedding.width + axis] += p * w * difference;
            forces.repulsion[i * embedding.width + axis] += w * w * difference / z;
        }
    }
    forces
}

/// The repulsion by classic Barnes-Hut: a cell's centre of mass replaces its rows when half-width / distance < θ.
pub fn compute_classic_repulsion(embedding: &RowMatrix, theta: f64) -> Vec<f64> {
    let points: Vec<Vec<f64>> =
        embedding.iter().map(|row| row.iter().map(|&value| f64::from(value)).collect()).collect();
    let all_rows: Vec<usize> = (0..points.len()).collect();
    let half_width = embedding.values.iter().fold(0.0, |max: f64, &value| max.max(f64::from(value).abs()));
    let mut sums = (vec![0.0; embedding.values.len()], 0.0);
    visit_cell(&points, &all_rows, &all_rows, (vec![0.0; embedding.width], half_width), theta, &mut sums);
    sums.0.iter().map(|repulsion| repulsion / sums.1).collect()
}

fn visit_cell(
    points: &[Vec<f64>],
    inside: &[usize],
    targets: &[usize],
    (middle, half_width): (Vec<f64>, f64),
    theta: f64,
    sums: &mut (Vec<f64>, f64),
) {
    let (dims, count) = (middle.len(), inside.len() as f64);
    let centre: Vec<f64> =
        (0..dims).map(|axis| inside.iter().map(|&row| points[row][axis]).sum::<f64>() / count).collect();
    let mut opening = Vec::new();
    for &target in targets.iter().filter(|&&target| inside != [target]) {
        let differences: Vec<f64> = points[target].iter().zip(&centre).map(|(a, b)| a - b).collect();
        let squared: f64 = differences.iter().map(|difference| difference * difference).sum();
        if inside.len() == 1 || half_width < theta * squared.sqrt() || half_width < 1e-9 {
            sums.1 += count / (1.0 + squared);
            (0..dims)
                .for_each(|axis| sums.0[target * dims + axis] += count * differences[axis] / (1.0 + squared).powi(2));
        } else {
            opening.push(target);
        }
    }
    for corner in 0..1 << dims {
        let is_high = |axis: usize| corner >> axis & 1 == 1;
        let is_inside = |row: &usize| (0..dims).all(|axis| (points[*row][axis] >= middle[axis]) == is_high(axis));
        let part: Vec<usize> = inside.iter().copied().filter(is_inside).collect();
        let middle = (0..dims).map(|axis| middle[axis] + half_width * if is_high(axis) { 0.5 } else { -0.5 });
        if !part.is_empty() && !opening.is_empty() {
            visit_cell(points, &part, &opening, (middle.collect(), half_width / 2.0), theta, sums);
        }
    }
}

/// |`actual` - `exact`| / |`exact`|.
pub fn relative_error(actual: &[f64], exact: &[f64]) -> f64 {
    let difference: f64 = actual.iter().zip(exact).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / exact.iter().map(|value| value * value).sum::<f64>()).sqrt()
}
