//! Writes the calls as Parquet, with the same columns as `spots.csv`.

use std::io::{self, Write};

use crate::parquet::ParquetWriter;
use crate::spots::{Spot, SpotTable, convert_to_micrometres};
use crate::typed_column::TypedColumn;

const ROWS_PER_GROUP: usize = 1 << 17;

pub struct SpotParquetWriter<W: Write + Send> {
    table: SpotTable,
    writer: ParquetWriter<W>,
    row_group: Vec<Spot>,
}

impl<W: Write + Send> SpotParquetWriter<W> {
    pub fn new(table: SpotTable, out: W) -> io::Result<Self> {
        let writer = ParquetWriter::new(out, build_columns(&table, &[]).map(|(name, column)| (name, column.kind())))?;
        Ok(SpotParquetWriter { table, writer, row_group: Vec::new() })
    }

    pub fn write_spot(&mut self, spot: Spot) -> io::Result<()> {
        if self.row_group.len() == ROWS_PER_GROUP {
            self.flush_row_group()?;
        }
        self.row_group.push(spot);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush_row_group()?;
        self.writer.finish()
    }

    fn flush_row_group(&mut self) -> io::Result<()> {
        let columns: Vec<_> = build_columns(&self.table, &self.row_group).map(|(_, column)| column).collect();
        self.row_group.clear();
        self.writer.write_group(columns)
    }
}

fn build_columns(table: &SpotTable, spots: &[Spot]) -> impl Iterator<Item = (&'static str, TypedColumn)> {
    let coordinate_column = |get_field: fn(&Spot) -> f64| TypedColumn::Double(spots.iter().map(get_field).collect());
    let metric_column = |get_field: fn(&Spot) -> f32| TypedColumn::Float(spots.iter().map(get_field).collect());
    let columns = [
        ("Gene", TypedColumn::Text(spots.iter().map(|spot| table.gene_names[spot.gene as usize].clone()).collect())),
        ("y", coordinate_column(|spot| spot.y)),
        ("x", coordinate_column(|spot| spot.x)),
        ("z_stack", coordinate_column(|spot| spot.z)),
        ("score", metric_column(|spot| spot.score)),
        ("intensity", metric_column(|spot| spot.intensity)),
        ("quality", metric_column(|spot| spot.quality)),
        ("tile", TypedColumn::Integer(spots.iter().map(|spot| spot.tile.into()).collect())),
    ];
    let micrometre_columns = table.pixel_size.map(|size| {
        let convert_column = |get_field: fn(&Spot) -> f64| {
            TypedColumn::Double(spots.iter().map(|spot| convert_to_micrometres(get_field(spot), size)).collect())
        };
        [("y_um", convert_column(|spot| spot.y)), ("x_um", convert_column(|spot| spot.x))]
    });
    let columns = columns.into_iter().filter(|(name, _)| table.has_z || *name != "z_stack");
    columns.chain(micrometre_columns.into_iter().flatten())
}
