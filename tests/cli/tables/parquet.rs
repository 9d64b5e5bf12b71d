//! Parquet files. python/tests/test_parquet.py tests those that pandas and Arrow write.

use std::ops::ControlFlow;
use std::sync::Arc;

use spotsne_core::BytesSource;
use spotsne_formats::parquet::{ParquetTable, ParquetWriter};
use spotsne_formats::table::{Projection, Role, TableFile};
use spotsne_formats::typed_column::{ColumnSchema, ColumnType, FrameColumn, TypedColumn};

#[test]
fn short_row_ranges_support_random_access() {
    let category = ColumnSchema { column_type: ColumnType::Integer, is_nullable: true, is_categorical: true };
    let mut bytes = Vec::new();
    let mut writer = ParquetWriter::new(&mut bytes, [("x", ColumnType::Double.into()), ("k", category)]).unwrap();
    for rows in [0..50_000, 50_000..60_000] {
        let numbers = TypedColumn::Double(rows.clone().map(|row| row as f64).collect());
        let (values, nulls) = (TypedColumn::Integer(rows.clone().collect()), rows.map(|row| row % 3 == 0).collect());
        writer.write_group([numbers.into(), FrameColumn { values, nulls, is_categorical: true }]).unwrap();
    }
    writer.finish().unwrap();
    let table = ParquetTable::open(Arc::new(BytesSource::new("t.parquet", bytes))).unwrap();
    assert_eq!(table.get_layout().columns[1].declared_role, Some(Role::Category));

    for range in [10..14, 14..15, 30_000..30_005, 20..23, 49_998..50_002, 50_001..50_003, 59_999..60_000] {
        let mut rows = Vec::new();
        let projection = Projection { numbers: vec![0], metadata: vec![1] };
        let result = table.read(range.clone(), &projection, &mut |batch| {
            rows.extend((0..batch.row_count).map(|row| (batch.values[row], batch.metadata[0].get(row).to_vec())));
            ControlFlow::Continue(())
        });
        result.unwrap();
        let expected = range.map(|row| (row as f64, if row % 3 == 0 { Vec::new() } else { row.to_string().into() }));
        assert_eq!(rows, expected.collect::<Vec<_>>());
    }
}
