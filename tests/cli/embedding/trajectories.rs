//! Lines, spirals and trees stay connected.

use std::f64::consts::TAU;

use spotsne_simd::random::Random;

use super::{Table, compute_distance, find_nearest_neighbours, generate_clusters, generate_table};
use crate::support::TestDirectory;

const COLUMN_COUNT: usize = 10;

/// Rows at a spacing of about 1, and the index of each row's predecessor.
struct Trajectory {
    rows: Table,
    parents: Vec<usize>,
}

impl Trajectory {
    fn new(parents: Vec<usize>, coordinate: impl Fn(usize, usize) -> f64) -> Self {
        let rows = generate_table(parents.len(), COLUMN_COUNT, |row, column, random| {
            coordinate(row, column) + 0.5 * random.normal()
        });
        Trajectory { rows, parents }
    }

    /// `position` maps the arc length to a point.
    fn from_curve(row_count: usize, position: impl Fn(f64) -> [f64; 3]) -> Self {
        let parents = (0..row_count).map(|row| row.saturating_sub(1)).collect();
        Self::new(parents, |row, column| position(row as f64).get(column).copied().unwrap_or(0.0))
    }

    fn create_line(row_count: usize) -> Self {
        Self::from_curve(row_count, |length| [length, 0.0, 0.0])
    }

    /// Creates a helix of four turns, whose PCA projection crosses itself.
    fn create_helix(row_count: usize) -> Self {
        let radius = row_count as f64 / (4.0 * TAU);
        Self::from_curve(row_count, |length| {
            [radius * (length / radius).cos(), radius * (length / radius).sin(), length / 10.0]
        })
    }

    /// Creates a binary tree of 7 branches, each along its own axis.
    fn create_tree(row_count: usize) -> Self {
        let branch_length = row_count.div_ceil(7);
        let find_parent = |row: usize| match (row / branch_length, row % branch_length) {
            (branch @ 1.., 0) => branch.div_ceil(2) * branch_length - 1,
            _ => row.saturating_sub(1),
        };
        let parents: Vec<usize> = (0..row_count).map(find_parent).collect();
        let mut positions = vec![[0.0; COLUMN_COUNT]; row_count];
        for row in 1..row_count {
            positions[row] = positions[parents[row]];
            positions[row][row / branch_length] += 1.0;
        }
        Self::new(parents, |row, column| positions[row][column])
    }

    /// Counts the connected components after removing edges longer than 3 times the median 30th-neighbour distance.
    fn count_fragments(&self, embedding: &Table) -> usize {
        let measure_radius =
            |row: usize| compute_distance(&embedding[row], &embedding[find_nearest_neighbours(embedding, row, 30)[29]]);
        let mut random = Random::new(0, 0);
        let mut radii = [(); 31].map(|()| measure_radius(random.below(self.parents.len() as u64) as usize));
        radii.sort_by(f64::total_cmp);
        let edge_lengths =
            embedding.iter().zip(&self.parents).map(|(row, &parent)| compute_distance(row, &embedding[parent]));
        1 + edge_lengths.filter(|&length| length > 3.0 * radii[15]).count()
    }
}

#[test]
fn lines_helices_and_trees_form_one_fragment() {
    let directory = TestDirectory::new();
    let shapes = [Trajectory::create_line, Trajectory::create_helix, Trajectory::create_tree];
    for (name, create) in ["line", "helix", "tree"].into_iter().zip(shapes) {
        for row_count in [1500, 9000] {
            let trajectory = create(row_count);
            let (embedding, report) = directory.run_embed(&trajectory.rows, "");
            assert_eq!(report["init_method"], "graph");
            assert_eq!(trajectory.count_fragments(&embedding), 1, "{name}, row_count={row_count}");
        }
    }
}

#[test]
fn line_of_uneven_density_forms_one_fragment() {
    // The dense end fills one k-means bucket, which is split into blocks that interleave because the rows are shuffled.
    let row_count = 12_000;
    let to_row = |rank: usize| rank * 7919 % row_count;
    let (mut parents, mut positions) = (vec![0; row_count], vec![0.0; row_count]);
    for rank in 1..row_count {
        parents[to_row(rank)] = to_row(rank - 1);
        positions[to_row(rank)] = positions[to_row(rank - 1)] + (rank as f64 / 1500.0).exp();
    }
    let line = Trajectory::new(parents, |row, column| if column == 0 { positions[row] } else { 0.0 });
    assert_eq!(line.count_fragments(&TestDirectory::new().run_embed(&line.rows, "").0), 1);
}

#[test]
fn pca_initialisation_fragments_a_line() {
    let line = Trajectory::create_line(4500);
    let (embedding, report) = TestDirectory::new().run_embed(&line.rows, "--init-method pca");
    assert_eq!(report["init_method"], "pca");
    assert!(line.count_fragments(&embedding) > 1);
}

#[test]
fn helix_stays_connected_in_one_and_three_dimensions_and_beside_clusters() {
    let (directory, helix) = (TestDirectory::new(), Trajectory::create_helix(3000));
    for dims in [1, 3] {
        assert_eq!(
            helix.count_fragments(&directory.run_embed(&helix.rows, &format!("--dims {dims}")).0),
            1,
            "dims={dims}"
        );
    }
    let mixed = [helix.rows.clone(), generate_clusters(1200, COLUMN_COUNT)].concat();
    assert_eq!(helix.count_fragments(&directory.run_embed(&mixed, "").0), 1);
}

#[test]
fn clusters_use_pca_unless_the_graph_layout_is_requested() {
    let (directory, input) = (TestDirectory::new(), generate_clusters(1200, 6));
    let (embedding, report) = directory.run_embed(&input, "");
    assert_eq!(report["init_method"], "pca");
    assert_eq!(directory.run_embed(&input, "--init-method pca").0, embedding);
    let (embedding, report) = directory.run_embed(&input, "--init-method graph");
    assert_eq!(report["init_method"], "graph");
    assert_eq!(super::compute_purity(&embedding, super::CLUSTER_COUNT), 1.0);
}

#[test]
fn graph_layout_is_bit_identical_across_threads_and_workers() {
    let (directory, mut tree) = (TestDirectory::new(), Trajectory::create_tree(9000));
    tree.rows.extend(vec![vec![-500.0; COLUMN_COUNT]; 5000]);
    let (expected, report) = directory.run_embed(&tree.rows, "--iterations 10 --threads 1");
    assert_eq!(report["init_method"], "graph");
    for flags in ["--threads 3", "--workers 3"] {
        assert!(directory.run_embed(&tree.rows, &format!("--iterations 10 {flags}")).0 == expected, "{flags}");
    }
}
