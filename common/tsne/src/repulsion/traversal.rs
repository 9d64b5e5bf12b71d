//! The downward traversal of the tree to a shard's rows.
//!
//! At each node, the children of its parent's near nodes are split into near and far. The far ones are added to a local
//! expansion that the node's children inherit. When few enough leaf cells are near, the node's rows evaluate them
//! directly.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;
use spotsne_simd::{LANES, Simd, dispatch, f32x16, prefetch, prelude::*, simd};

use super::bins::{Bins, Point};
use super::exchange::EssentialTreeData;
use super::expansion::{KernelSums, LocalExpansion, Points};
use super::grid::Grid;
use super::tree::{Node, Tree};

/// The unit of the fixed-point sum Σ w. Integer addition is associative, so the sum is deterministic.
pub(crate) const Z_UNIT: f64 = 1.0 / (1 << 24) as f64;

/// The cost of opening a node, in passes over the interaction list of its children.
const OPENING_COST: u64 = 6;

/// Each row's Σ w² (y_i - y_j). The values are atomic because threads write them in Morton order, not row order.
pub(crate) struct RepulsiveForces<const D: usize>(Vec<[AtomicU32; D]>);

impl<const D: usize> RepulsiveForces<D> {
    pub fn new(row_count: usize) -> Self {
        RepulsiveForces((0..row_count).map(|_| std::array::from_fn(|_| AtomicU32::new(0))).collect())
    }

    /// Copies the forces from row `first` onwards.
    #[inline(always)]
    pub fn copy_range(&self, first: usize, forces: &mut [[f32; D]]) {
        for (force, stored) in forces.iter_mut().zip(&self.0[first..]) {
            *force = std::array::from_fn(|axis| f32::from_bits(stored[axis].load(Relaxed)));
        }
    }
}

/// Computes `forces` for the binned rows. Returns their Σ w in [`Z_UNIT`]s, including each row's self-term of 1.
pub(crate) fn compute_repulsion<const D: usize>(
    bins: &Bins<D>,
    essential_tree: &EssentialTreeData,
    forces: &RepulsiveForces<D>,
) -> i128 {
    let tree = Tree::build_tree(bins, essential_tree);
    let grid = &bins.grid;
    let interaction_count = (4 * u64::from(grid.near_radius) + 2).saturating_pow(D as u32);
    let traversal =
        Traversal { tree: &tree, grid, forces, direct_limit: OPENING_COST.saturating_mul(interaction_count) };
    let batch = bins.points.len().div_ceil(8 * rayon::current_num_threads()).clamp(256, 16_384);
    let traverse_batch = |points: &[Point<D>]| {
        // The traversal's binary searches would otherwise incur serial cache misses.
        prefetch(points);
        let mut levels =
            vec![
                LevelScratch { expansion: LocalExpansion::zero(), child_candidates: Vec::new(), sorted: Vec::new() };
                grid.levels as usize + 1
            ];
        dispatch!(simd => traversal.visit_node(simd, tree.root(), 0, points, (&LocalExpansion::zero(), &[tree.root()]), &mut levels))
    };
    bins.points.par_chunks(batch).map(traverse_batch).sum()
}

struct Traversal<'a, const D: usize> {
    tree: &'a Tree<D>,
    grid: &'a Grid,
    forces: &'a RepulsiveForces<D>,
    /// The maximum number of direct evaluations, of a leaf cell at a vector of rows, that is cheaper than opening the
    /// node.
    direct_limit: u64,
}

/// Scratch memory for one level of the traversal.
#[derive(Clone)]
struct LevelScratch<'a, const D: usize> {
    expansion: LocalExpansion<D>,
    /// The near nodes and then the far ones.
    sorted: Vec<&'a Node<D>>,
    /// The near nodes' children.
    child_candidates: Vec<&'a Node<D>>,
}

impl<'a, const D: usize> Traversal<'a, D> {
    /// Computes the forces on `points`, which lie in `node`. `from_parent` holds the parent's expansion and the nodes
    /// that it excludes.
    #[simd]
    fn visit_node<S: Simd>(
        &self,
        simd: S,
        node: &'a Node<D>,
        level: u32,
        points: &[Point<D>],
        from_parent: (&LocalExpansion<D>, &[&'a Node<D>]),
        levels: &mut [LevelScratch<'a, D>],
    ) -> i128 {
        let (inherited, candidates) = from_parent;
        let (LevelScratch { expansion, sorted, child_candidates }, deeper) =
            levels.split_first_mut().expect("scratch memory exists for each level");
        let (near, far) = self.partition_candidates(node, candidates, sorted);
        let vector_count = (node.multipole.count as u64).div_ceil(LANES as u64);
        let near_cell_count: u64 = near.iter().map(|near| u64::from(near.cell_count())).sum();
        let is_leaf = level == self.grid.levels;
        let is_last =
            is_leaf || level >= self.grid.coarse_levels && near_cell_count * vector_count <= self.direct_limit;
        if is_last && vector_count <= LocalExpansion::<D>::VECTOR_COUNT as u64 {
            return self.evaluate_points(simd, points, inherited, far, near);
        }

        expansion.set_cell(node.coordinates, self.grid.get_width(level));
        for vector in 0..LocalExpansion::<D>::VECTOR_COUNT {
            let nodes = expansion.get_node_positions(simd, vector);
            expansion.set(vector, self.evaluate_sums(simd, &nodes, inherited, far, if is_leaf { near } else { &[] }));
        }
        if is_last {
            return self.evaluate_points(simd, points, expansion, &[], if is_leaf { &[] } else { near });
        }

        child_candidates.clear();
        near.iter().for_each(|near| child_candidates.extend(self.tree.children(near)));
        let shift = (self.grid.levels - level - 1) * D as u32;
        let (mut rest, mut z) = (points, 0);
        for child in self.tree.children(node) {
            let inside;
            (inside, rest) = rest.split_at(rest.partition_point(|point| point.key >> shift <= child.key));
            if !inside.is_empty() {
                z += self.visit_node(simd, child, level + 1, inside, (expansion, child_candidates), deeper);
            }
        }
        z
    }

    /// Splits `candidates` into those near `node` and the rest.
    #[inline(always)]
    fn partition_candidates<'s>(
        &self,
        node: &'a Node<D>,
        candidates: &[&'a Node<D>],
        sorted: &'s mut Vec<&'a Node<D>>,
    ) -> (&'s [&'a Node<D>], &'s [&'a Node<D>]) {
        if sorted.len() < candidates.len() {
            sorted.resize(candidates.len(), node);
        }
        let sorted = &mut sorted[..candidates.len()];
        let near_radius = self.grid.near_radius;
        let mut near = 0;
        for (index, &candidate) in candidates.iter().enumerate() {
            // Writing to both ends avoids an unpredictable branch.
            sorted[near] = candidate;
            sorted[candidates.len() - 1 - (index - near)] = candidate;
            let within = |axis: usize| {
                (candidate.coordinates[axis] + near_radius).wrapping_sub(node.coordinates[axis]) <= 2 * near_radius
            };
            near += usize::from((0..D).fold(true, |all, axis| all & within(axis)));
        }
        sorted.split_at(near)
    }

    /// Sums `expansion`, the multipoles of `unopened`, and those of the leaf cells of `opened`.
    #[simd]
    #[inline(never)]
    fn evaluate_sums<S: Simd>(
        &self,
        simd: S,
        points: &Points<S, D>,
        expansion: &LocalExpansion<D>,
        unopened: &[&Node<D>],
        opened: &[&Node<D>],
    ) -> KernelSums<S, D> {
        let mut sums = expansion.evaluate(simd, points);
        for node in unopened {
            sums.add(points, &node.multipole);
        }
        for node in opened {
            for cell in self.tree.cells(node) {
                sums.add(points, &cell.multipole);
            }
        }
        sums
    }

    #[inline(always)]
    fn evaluate_points<S: Simd>(
        &self,
        simd: S,
        points: &[Point<D>],
        expansion: &LocalExpansion<D>,
        unopened: &[&Node<D>],
        opened: &[&Node<D>],
    ) -> i128 {
        let mut z = 0;
        for points in points.chunks(LANES) {
            let mut integers = [[0; LANES]; D];
            for lane in 0..LANES {
                let point = &points[lane.min(points.len() - 1)];
                (0..D).for_each(|axis| integers[axis][lane] = point.position[axis] as i32);
            }
            let mut coordinates = [f32x16::splat(simd, 0.0); D];
            for (coordinate, integers) in coordinates.iter_mut().zip(integers) {
                *coordinate =
                    spotsne_simd::i32x16::load_array(simd, integers).to_float::<f32x16<S>>() * self.grid.resolution;
            }
            let sums = self.evaluate_sums(simd, &coordinates, expansion, unopened, opened);
            let (potential, force) =
                ((sums.potential * (1.0 / Z_UNIT) as f32).to_array(), sums.force.map(|f| f.to_array()));
            let mut sum = 0;
            for (lane, point) in points.iter().enumerate() {
                sum += potential[lane] as i64;
                let stored = &self.forces.0[point.row as usize];
                (0..D).for_each(|axis| stored[axis].store(force[axis][lane].to_bits(), Relaxed));
            }
            z += i128::from(sum);
        }
        z
    }
}
