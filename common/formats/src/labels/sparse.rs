//! Sparse matrices as `scipy.sparse.save_npz` writes them.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use spotsne_core::{BytesSource, Source};

use crate::image::MAX_EXTENT;
use crate::number::Value;
use crate::zip_archive::ZipArchive;
use crate::{Error, Result, npy, read_bytes};

/// Size limit for the `format` and `shape` arrays.
const MAX_METADATA_BYTES: u64 = 4096;
const ENTRIES_PER_BATCH: u64 = 1 << 16;

pub struct SparseMatrix {
    pub shape: [usize; 2],
    archive: ZipArchive,
    format: SparseFormat,
    sorted_runs: OnceLock<Result<Vec<ValueRun>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum SparseFormat {
    Coo,
    Csr,
    Csc,
}

/// A run of equal values in one row: (row, column range, value).
type ValueRun = (u32, Range<u32>, f64);

impl SparseMatrix {
    pub fn open(archive: ZipArchive) -> Result<SparseMatrix> {
        // `format` is a byte string or a UTF-32 string; dropping zero bytes handles both.
        let format = read_array(&archive, "format", MAX_METADATA_BYTES)?;
        let letters: Vec<u8> = read_bytes(&format, 0..format.len())?.into_iter().filter(|&byte| byte != 0).collect();
        let sparse_format = match letters.last_chunk() {
            Some(b"coo") => SparseFormat::Coo,
            Some(b"csr") => SparseFormat::Csr,
            Some(b"csc") => SparseFormat::Csc,
            _ => return Err(Error::invalid(archive.name(), "the sparse format must be COO, CSR or CSC")),
        };
        let shape: Vec<i64> =
            npy::read_array(&read_array(&archive, "shape", MAX_METADATA_BYTES)?)?.into_iter().collect();
        match shape[..] {
            [height, width] if shape.iter().all(|extent| (1..=MAX_EXTENT as i64).contains(extent)) => {
                Ok(SparseMatrix {
                    shape: [height as usize, width as usize],
                    archive,
                    format: sparse_format,
                    sorted_runs: OnceLock::new(),
                })
            }
            _ => Err(Error::invalid(
                archive.name(),
                format!("`shape` must be two lengths in [1, {MAX_EXTENT}], got {shape:?}"),
            )),
        }
    }

    /// Returns the size of the arrays plus, in the worst case, one run per entry.
    pub fn estimate_read_memory(&self) -> u64 {
        self.archive.sum_uncompressed_sizes().saturating_mul(3)
    }

    /// The first call decodes the whole matrix.
    pub fn visit_runs(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(f64, usize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let runs = self.sorted_runs.get_or_init(|| self.read_sorted_runs()).as_ref().map_err(Error::clone)?;
        let [first, end] = [rows.start, rows.end].map(|y| runs.partition_point(|run| (run.0 as usize) < y));
        runs[first..end]
            .iter()
            .try_for_each(|(y, x, value)| visit(*value, *y as usize, x.start as usize..x.end as usize))
    }

    fn read_sorted_runs(&self) -> Result<Vec<ValueRun>> {
        let mut runs = self.read_runs()?;
        runs.par_sort_unstable_by_key(|(y, x, _)| (*y, x.start));
        // SciPy sums duplicate entries, which would produce a spurious label.
        if let Some([_, (y, x, _)]) =
            runs.array_windows().find(|[run, next]| run.0 == next.0 && run.1.end > next.1.start)
        {
            return Err(Error::invalid(self.archive.name(), format!("duplicate labels at y = {y}, x = {}", x.start)));
        }
        Ok(runs)
    }

    fn read_runs(&self) -> Result<Vec<ValueRun>> {
        let names =
            if self.format == SparseFormat::Coo { ["row", "col", "data"] } else { ["indptr", "indices", "data"] };
        let arrays = names.par_iter().map(|name| MemberArray::open(read_array(&self.archive, name, u64::MAX)?));
        let arrays = arrays.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        let [outer, inner, data] = &arrays[..] else { unreachable!("there are three names") };
        let mismatch_error = || {
            Error::invalid(self.archive.name(), "the index and data arrays are inconsistent with each other or `shape`")
        };
        let offsets: Vec<u64> =
            if self.format == SparseFormat::Coo { Vec::new() } else { outer.read_values(0..outer.length)? };
        let is_consistent = match self.format {
            SparseFormat::Coo => outer.length == data.length,
            _ => offsets.first() == Some(&0) && offsets.last() == Some(&data.length) && offsets.is_sorted(),
        };
        if !is_consistent || inner.length != data.length {
            return Err(mismatch_error());
        }

        let (mut runs, mut major_index) = (Vec::<ValueRun>::new(), 0);
        for first in (0..data.length).step_by(ENTRIES_PER_BATCH as usize) {
            let batch = first..data.length.min(first + ENTRIES_PER_BATCH);
            let find_major_index = |entry: u64| {
                major_index += offsets[major_index + 1..].iter().take_while(|&&start| start <= entry).count();
                major_index as i64
            };
            let mut rows = match self.format {
                SparseFormat::Coo => outer.read_values(batch.clone())?,
                _ => batch.clone().map(find_major_index).collect(),
            };
            let mut columns: Vec<i64> = inner.read_values(batch.clone())?;
            if self.format == SparseFormat::Csc {
                std::mem::swap(&mut rows, &mut columns);
            }
            for ((y, x), value) in rows.into_iter().zip(columns).zip(data.read_values::<f64>(batch)?) {
                if y as usize >= self.shape[0] || x as usize >= self.shape[1] {
                    return Err(mismatch_error());
                }
                let (y, x) = (y as u32, x as u32);
                match runs.last_mut() {
                    Some(last) if (last.0, last.1.end, last.2) == (y, x, value) => last.1.end += 1,
                    _ if value == 0.0 => {}
                    _ => runs.push((y, x..x + 1, value)),
                }
            }
        }
        Ok(runs)
    }
}

/// Returns the `.npy` member `name` of an `.npz` archive.
fn read_array(archive: &ZipArchive, name: &str, max_bytes: u64) -> Result<BytesSource> {
    match archive.read_member(&format!("{name}.npy"), max_bytes) {
        Ok(bytes) => Ok(BytesSource::new(format!("{name} in {}", archive.name()), bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let problem = format!("not a Zarr store or a SciPy sparse matrix: the array `{name}` is missing");
            Err(Error::invalid(archive.name(), problem)
                .with_hint("save the labels with scipy.sparse.save_npz, or as .npy or TIFF"))
        }
        Err(cause) => Err(Error::io(archive.name(), cause)),
    }
}

struct MemberArray {
    source: BytesSource,
    header: npy::Header,
    length: u64,
}

impl MemberArray {
    fn open(source: BytesSource) -> Result<MemberArray> {
        let header = npy::Header::read(&source)?;
        Ok(MemberArray { length: header.shape.iter().product(), source, header })
    }

    fn read_values<T: Value>(&self, range: Range<u64>) -> Result<Vec<T>> {
        self.header.read_values(&self.source, range)
    }
}
