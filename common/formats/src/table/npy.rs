//! A NumPy array as a table. Its columns are named by position, from 1.

use std::ops::Range;
use std::sync::Arc;

use spotsne_core::Source;

use super::{Batch, BatchVisitor, Column, Layout, Projection, ReadStats, Role, TableFile, validate_column_count};
use crate::npy::Header;
use crate::{Error, Result};

pub struct NpyTable {
    source: Arc<dyn Source>,
    header: Header,
    layout: Layout,
}

impl NpyTable {
    pub fn open(source: Arc<dyn Source>) -> Result<Self> {
        let (name, header) = (source.name(), Header::read(&*source)?);
        let (rows, width) = match header.shape[..] {
            [rows] => (rows, 1),
            [rows, width] if width > 0 => (rows, validate_column_count(name, width)?),
            _ => return Err(Error::invalid(name, format!("its shape {:?} is not rows by columns", header.shape))),
        };
        let columns =
            (1..=width).map(|position| Column::with_role(position.to_string(), true, Role::Feature)).collect();
        let layout = Layout { name: name.to_owned(), columns, row_count: rows, ..Layout::default() };
        Ok(Self { source, header, layout })
    }

    /// Returns the range of one column's values in a file in Fortran order.
    fn locate_column(&self, column: usize, rows: &Range<u64>) -> Range<u64> {
        let first = column as u64 * self.layout.row_count;
        first + rows.start..first + rows.end
    }
}

impl TableFile for NpyTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let (source, header, width) = (&*self.source, &self.header, self.layout.columns.len());
        Batch::read_in_batches(span, Batch::compute_capacity(width), projection, visit, |rows, batch| {
            if header.fortran_order {
                for (index, &column) in projection.numbers.iter().enumerate() {
                    let values = header.read_values(source, self.locate_column(column, &rows))?;
                    batch.set_column(index, projection.numbers.len(), &values);
                }
                for (texts, &column) in batch.metadata.iter_mut().zip(&projection.metadata) {
                    let bytes = header.read_bytes(source, self.locate_column(column, &rows))?;
                    header.decode_scalars(&bytes, |scalar| texts.push_scalar(scalar));
                }
                return Ok(());
            }
            let bytes = header.read_bytes(source, rows.start * width as u64..rows.end * width as u64)?;
            let (mut values, value_bytes) = (Vec::<f64>::new(), header.number.size());
            header.number.decode(&bytes, &mut values);
            for row in values.chunks_exact(width) {
                batch.values.extend(projection.numbers.iter().map(|&column| row[column]));
            }
            for (texts, &column) in batch.metadata.iter_mut().zip(&projection.metadata) {
                let column_bytes: Vec<_> = bytes.chunks_exact(value_bytes).skip(column).step_by(width).collect();
                header.decode_scalars(&column_bytes.concat(), |scalar| texts.push_scalar(scalar));
            }
            Ok(())
        })
    }
}
