//! Cell-by-gene tables.

pub mod spatial_data;

use std::io::{self, Write};

use rayon::prelude::*;

use crate::embedding::reserve_unique_name;
#[cfg(feature = "h5ad")]
use crate::h5ad::{Annotated, Matrix};
use crate::text::push_field;
use crate::typed_column::TypedColumn;

/// Approximate number of matrix entries formatted per parallel batch.
const COUNTS_PER_BATCH: usize = 1 << 22;

pub struct Cell {
    pub label: u64,
    /// Mean pixel position as `[y, x, z]`.
    pub centroid: [f64; 3],
    /// Number of pixels.
    pub area: u64,
    /// Sparse pairs of gene index and spot count, sorted by gene index.
    pub gene_counts: Vec<(u32, u32)>,
}

impl Cell {
    pub fn count_spots(&self) -> u64 {
        self.gene_counts.iter().map(|&(_, spot_count)| u64::from(spot_count)).sum()
    }
}

pub struct CellTable {
    pub gene_names: Vec<String>,
    /// Whether the table has a z coordinate.
    pub has_z: bool,
    pub cells: Vec<Cell>,
    /// The widths of a unit of the centroids and of a pixel, in micrometres, if they are known.
    pub physical_sizes: Option<[f64; 2]>,
}

impl CellTable {
    /// Returns the columns between the label and the genes.
    fn list_metadata_columns(&self) -> Vec<(&'static str, TypedColumn)> {
        let create_floats =
            |get_value: &dyn Fn(&Cell) -> f64| TypedColumn::Double(self.cells.iter().map(get_value).collect());
        let create_integers = |get_value: fn(&Cell) -> u64| {
            TypedColumn::Integer(self.cells.iter().map(|cell| get_value(cell) as i64).collect())
        };
        let mut columns =
            vec![("y", create_floats(&|cell| cell.centroid[0])), ("x", create_floats(&|cell| cell.centroid[1]))];
        columns.extend(self.has_z.then(|| ("z", create_floats(&|cell| cell.centroid[2]))));
        columns.push(("area", create_integers(|cell| cell.area)));
        if let Some([unit_size, pixel_size]) = self.physical_sizes {
            columns.push(("y_um", create_floats(&|cell| cell.centroid[0] * unit_size)));
            columns.push(("x_um", create_floats(&|cell| cell.centroid[1] * unit_size)));
            columns.extend(
                (!self.has_z).then(|| ("area_um2", create_floats(&|cell| cell.area as f64 * pixel_size * pixel_size))),
            );
        }
        columns.push(("spots", create_integers(Cell::count_spots)));
        columns
    }

    /// Returns the number of axes, and the centroids in the (x, y, z) order that scanpy and squidpy expect.
    fn list_centroids(&self) -> (usize, TypedColumn) {
        let axes: &[usize] = if self.has_z { &[1, 0, 2] } else { &[1, 0] };
        let values = self.cells.iter().flat_map(|cell| axes.iter().map(|&axis| cell.centroid[axis]));
        (axes.len(), TypedColumn::Double(values.collect()))
    }

    /// Returns the values, column indices and row offsets of the counts, as compressed sparse rows.
    fn list_sparse_counts(&self) -> (Vec<f32>, Vec<i32>, Vec<i64>) {
        let counts = self.cells.iter().flat_map(|cell| &cell.gene_counts);
        let (columns, values) = counts.map(|&(gene, spot_count)| (gene as i32, spot_count as f32)).unzip();
        let mut row_starts = vec![0];
        self.cells
            .iter()
            .for_each(|cell| row_starts.push(row_starts[row_starts.len() - 1] + cell.gene_counts.len() as i64));
        (values, columns, row_starts)
    }

    #[cfg(feature = "h5ad")]
    pub fn to_annotated(&self) -> Annotated {
        let ((axis_count, centroids), (values, columns, row_starts)) =
            (self.list_centroids(), self.list_sparse_counts());
        Annotated {
            obs_names: self.cells.iter().map(|cell| cell.label.to_string()).collect(),
            obs: self
                .list_metadata_columns()
                .into_iter()
                .map(|(name, values)| (name.to_owned(), values.into()))
                .collect(),
            var_names: self.gene_names.clone(),
            var: Vec::new(),
            x: Matrix::Sparse { values, columns, row_starts },
            obsm: vec![("spatial".to_owned(), axis_count, centroids)],
        }
    }

    pub fn write_h5ad(&self, out: &mut dyn Write) -> crate::Result<()> {
        cfg_select! {
            feature = "h5ad" => Ok(self.to_annotated().write(out)?),
            _ => Err(crate::Feature::H5ad.create_error("output")),
        }
    }

    pub fn write_csv(&self, mut out: impl Write) -> io::Result<()> {
        let (mut names, columns): (Vec<_>, Vec<_>) = self.list_metadata_columns().into_iter().unzip();
        names.insert(0, "cell");
        let mut header = names.join(",").into_bytes();
        // A gene named like one of those columns, such as `y`, becomes `y.1`.
        let mut taken = names.into_iter().map(String::from).collect();
        for gene in &self.gene_names {
            header.push(b',');
            push_field(&mut header, reserve_unique_name(&mut taken, gene));
        }
        header.push(b'\n');
        out.write_all(&header)?;
        let batch_length = COUNTS_PER_BATCH.div_ceil(self.gene_names.len() + 1);
        for start in (0..self.cells.len()).step_by(batch_length) {
            let rows = (start..self.cells.len().min(start + batch_length)).into_par_iter();
            out.write_all(&rows.map(|row| self.format_row(row, &columns)).collect::<io::Result<Vec<_>>>()?.concat())?;
        }
        Ok(())
    }

    fn format_row(&self, row: usize, metadata_columns: &[TypedColumn]) -> io::Result<Vec<u8>> {
        let cell = &self.cells[row];
        let mut line = cell.label.to_string().into_bytes();
        for column in metadata_columns {
            match column {
                TypedColumn::Double(values) => write!(line, ",{:.2}", values[row])?,
                TypedColumn::Integer(values) => write!(line, ",{}", values[row])?,
                _ => unreachable!("a cell table has no such column"),
            }
        }
        let mut counts = cell.gene_counts.iter().peekable();
        for gene in 0..self.gene_names.len() as u32 {
            match counts.next_if(|count| count.0 == gene) {
                Some((_, spot_count)) => write!(line, ",{spot_count}")?,
                None => line.extend(b",0"),
            }
        }
        line.push(b'\n');
        Ok(line)
    }
}

/// Encodes the header of a table of spots with the further column `cell`. An input's own `cell` becomes `cell.1`.
pub fn encode_assignments_header(column_names: &[String]) -> Vec<u8> {
    let (mut header, mut taken) = (Vec::new(), ["cell".to_owned()].into());
    for name in column_names {
        push_field(&mut header, reserve_unique_name(&mut taken, name));
        header.push(b',');
    }
    header.extend(b"cell\n");
    header
}
