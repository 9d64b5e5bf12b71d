//! Evaluates the potential and the force at a vector of points, from multipoles or from a local expansion.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, Simd, f32x16, prelude::*};

use super::moments::Multipole;

/// The Chebyshev nodes of a cubic on [-1, 1]. In 2-D their grid fills one vector.
const NODES: [f32; 4] = [-0.923_879_5, -0.382_683_43, 0.382_683_43, 0.923_879_5];

/// One coordinate vector for each axis.
pub(super) type Points<S, const D: usize> = [f32x16<S>; D];

#[derive(Clone, Copy)]
pub(super) struct KernelSums<S: Simd, const D: usize> {
    /// Σ w.
    pub potential: f32x16<S>,
    /// Σ w² (y_i - y_j).
    pub force: [f32x16<S>; D],
}

impl<S: Simd, const D: usize> KernelSums<S, D> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        KernelSums { potential: f32x16::splat(simd, 0.0), force: [f32x16::splat(simd, 0.0); D] }
    }

    /// Adds a multipole's second-order Taylor expansion. With r the displacement, s = 1 / (1 + r²), n the count and M
    /// the covariance term, the potential is n s - tr(M) s² / 4 + (r·Mr) s³, and the force is minus half its gradient.
    #[inline(always)]
    pub fn add(&mut self, points: &Points<S, D>, multipole: &Multipole<D>) {
        let simd = self.potential.simd;
        let (mut differences, mut inverse_kernel) = (*points, f32x16::splat(simd, 1.0));
        for (difference, centre) in differences.iter_mut().zip(multipole.centre) {
            *difference -= centre;
            inverse_kernel = difference.mul_add_precise(*difference, inverse_kernel);
        }
        let kernel = f32x16::splat(simd, 1.0) / inverse_kernel;

        let mut products = differences;
        for (product, covariance) in products.iter_mut().zip(&multipole.covariance) {
            *product = differences[0] * covariance[0];
            for axis in 1..D {
                *product = differences[axis].mul_add_precise(covariance[axis], *product);
            }
        }
        let (mut quadratic_form, mut trace) = (differences[0] * products[0], multipole.covariance[0][0]);
        for axis in 1..D {
            quadratic_form = differences[axis].mul_add_precise(products[axis], quadratic_form);
            trace += multipole.covariance[axis][axis];
        }

        let quadrupole_term = quadratic_form.mul_add_precise(kernel, -0.25 * trace);
        self.potential =
            quadrupole_term.mul_add_precise(kernel, multipole.count).mul_add_precise(kernel, self.potential);
        let square = kernel * kernel;
        let radial =
            quadrupole_term.mul_add_precise(3.0, 0.25 * trace).mul_add_precise(kernel, multipole.count) * square;
        let cube = -(square * kernel);
        for axis in 0..D {
            self.force[axis] =
                products[axis].mul_add_precise(cube, differences[axis].mul_add_precise(radial, self.force[axis]));
        }
    }
}

/// The far field within a cell, as a tensor-product Chebyshev interpolant.
#[derive(Clone)]
pub(super) struct LocalExpansion<const D: usize> {
    centre: [f32; D],
    half_width: f32,
    potential: [Lanes; 4],
    force: [[Lanes; 4]; D],
}

impl<const D: usize> LocalExpansion<D> {
    const NODE_COUNT: usize = NODES.len().pow(D as u32);
    /// The number of SIMD vectors that the nodes fill.
    pub const VECTOR_COUNT: usize = Self::NODE_COUNT.div_ceil(LANES);

    pub fn zero() -> Self {
        LocalExpansion {
            centre: [0.0; D],
            half_width: 1.0,
            potential: Default::default(),
            force: [Default::default(); D],
        }
    }

    /// Sets the cell to interpolate over. Its node values must then be [`set`](Self::set).
    #[inline(always)]
    pub fn set_cell(&mut self, coordinates: [u32; D], width: f32) {
        self.centre = coordinates.map(|coordinates| (coordinates as f32 + 0.5) * width);
        self.half_width = width / 2.0;
    }

    #[inline(always)]
    pub fn get_node_positions<S: Simd>(&self, simd: S, vector: usize) -> Points<S, D> {
        let mut points = [f32x16::splat(simd, 0.0); D];
        for (axis, values) in points.iter_mut().enumerate() {
            let unit = f32x16::from_fn(simd, |lane| NODES[Self::get_axis_index(vector * LANES + lane, axis)]);
            *values = unit.mul_add_precise(self.half_width, self.centre[axis]);
        }
        points
    }

    #[inline(always)]
    pub fn set<S: Simd>(&mut self, vector: usize, sums: KernelSums<S, D>) {
        sums.potential.store_array(&mut self.potential[vector].0);
        for (stored, force) in self.force.iter_mut().zip(sums.force) {
            force.store_array(&mut stored[vector].0);
        }
    }

    #[inline(always)]
    pub fn evaluate<S: Simd>(&self, simd: S, points: &Points<S, D>) -> KernelSums<S, D> {
        let mut bases = [[f32x16::splat(simd, 0.0); 4]; D];
        for axis in 0..D {
            bases[axis] = evaluate_lagrange_basis((points[axis] - self.centre[axis]) * (1.0 / self.half_width));
        }
        let mut sums = KernelSums::zero(simd);
        for line in (0..Self::NODE_COUNT).step_by(NODES.len()) {
            let mut line_weight = f32x16::splat(simd, 1.0);
            for (axis, basis) in bases.iter().enumerate().skip(1) {
                line_weight *= basis[Self::get_axis_index(line, axis)];
            }
            for (node, &basis_value) in (line..).zip(&bases[0]) {
                let (weight, vector, lane) = (basis_value * line_weight, node / LANES, node % LANES);
                sums.potential = weight.mul_add_precise(self.potential[vector].0[lane], sums.potential);
                for (sum, force) in sums.force.iter_mut().zip(&self.force) {
                    *sum = weight.mul_add_precise(force[vector].0[lane], *sum);
                }
            }
        }
        sums
    }

    /// The index into [`NODES`] of a grid node's coordinate on `axis`.
    #[inline(always)]
    fn get_axis_index(node: usize, axis: usize) -> usize {
        (node >> (2 * axis)) % NODES.len()
    }
}

/// The Lagrange basis polynomials of [`NODES`] at `x`.
#[inline(always)]
fn evaluate_lagrange_basis<S: Simd>(x: f32x16<S>) -> [f32x16<S>; 4] {
    const fn compute_weight(node: usize) -> f32 {
        let position = NODES[node];
        1.0 / ((position - NODES[(node + 1) % 4])
            * (position - NODES[(node + 2) % 4])
            * (position - NODES[(node + 3) % 4]))
    }
    let differences = [x - NODES[0], x - NODES[1], x - NODES[2], x - NODES[3]];
    let (low, high) = (differences[0] * differences[1], differences[2] * differences[3]);
    [
        differences[1] * high * compute_weight(0),
        differences[0] * high * compute_weight(1),
        differences[3] * low * compute_weight(2),
        differences[2] * low * compute_weight(3),
    ]
}
