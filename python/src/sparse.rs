//! Principal component analysis (PCA) of a sparse matrix, which is never made dense.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use spotsne_simd::dispatch;
use spotsne_simd::random::Random;
use spotsne_tsne::pca::orthonormalise;
use spotsne_tsne::rows::RowMatrix;

const ITERATION_COUNT: usize = 4;

/// `CsrMatrix` of `spotsne/_sparse.py`, which has validated the indices.
#[derive(FromPyObject)]
pub struct CsrMatrix<'py> {
    pub data: PyReadonlyArray1<'py, f32>,
    pub indices: PyReadonlyArray1<'py, i32>,
    pub indptr: PyReadonlyArray1<'py, i64>,
    pub shape: (usize, usize),
}

struct CsrView<'a> {
    values: &'a [f32],
    columns: &'a [i32],
    row_starts: &'a [i64],
}

impl CsrMatrix<'_> {
    fn get_view(&self) -> PyResult<CsrView<'_>> {
        Ok(CsrView {
            values: self.data.as_slice()?,
            columns: self.indices.as_slice()?,
            row_starts: self.indptr.as_slice()?,
        })
    }
}

impl CsrView<'_> {
    /// Returns `self` · `dense`, where `dense` is row-major with `width` columns. Each sum is in the order of its row.
    fn multiply_dense(&self, dense: &[f32], width: usize) -> RowMatrix {
        let mut product = vec![0.0; (self.row_starts.len() - 1) * width];
        product.par_chunks_mut(width).zip(self.row_starts.par_windows(2)).for_each(|(sums, bounds)| {
            let entries = bounds[0] as usize..bounds[1] as usize;
            dispatch!(_simd => for (&column, &value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
                for (sum, factor) in sums.iter_mut().zip(&dense[column as usize * width..][..width]) {
                    *sum += value * factor;
                }
            });
        });
        RowMatrix::new(product, width)
    }
}

/// Orthogonal iteration on Cᵀ C, where C is `matrix` with centred columns. Centring the scores A V gives C V, and
/// Aᵀ C V = Cᵀ C V, so C is never formed. Returns V, of shape (columns, `count`).
#[pyfunction]
pub fn fit_sparse_axes<'py>(
    py: Python<'py>,
    matrix: CsrMatrix,
    transposed: CsrMatrix,
    count: usize,
    thread_count: usize,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let (rows, columns, pool) = (matrix.get_view()?, transposed.get_view()?, create_pool(thread_count)?);
    let mut random = Random::new(0, 0);
    let mut axes: Vec<f32> = (0..matrix.shape.1 * count).map(|_| random.normal() as f32).collect();
    for _ in 0..ITERATION_COUNT {
        let iterate = || {
            let scores = centre_columns(rows.multiply_dense(&axes, count));
            orthonormalise(&columns.multiply_dense(&scores.values, count).transpose()).transpose().values
        };
        axes = py.detach(|| pool.install(iterate));
        py.check_signals()?;
    }
    Ok(axes.into_pyarray(py))
}

/// Returns `matrix` · `axes`. Both dense matrices are flat and row-major.
#[pyfunction]
pub fn project_sparse_rows<'py>(
    py: Python<'py>,
    matrix: CsrMatrix,
    axes: PyReadonlyArray1<f32>,
    thread_count: usize,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let (rows, axes, pool) = (matrix.get_view()?, axes.as_slice()?, create_pool(thread_count)?);
    let count = axes.len() / matrix.shape.1;
    Ok(py.detach(|| pool.install(|| rows.multiply_dense(axes, count).values)).into_pyarray(py))
}

/// A `thread_count` of 0 selects all cores.
fn create_pool(thread_count: usize) -> PyResult<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(thread_count).build();
    pool.map_err(|cause| PyRuntimeError::new_err(format!("cannot start {thread_count} threads: {cause}")))
}

fn centre_columns(mut rows: RowMatrix) -> RowMatrix {
    let (mut sums, row_count) = (vec![0.0; rows.width], rows.len() as f64);
    rows.iter().for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value)));
    for row in rows.values.chunks_exact_mut(rows.width) {
        row.iter_mut().zip(&sums).for_each(|(value, sum)| *value -= (sum / row_count) as f32);
    }
    rows
}
