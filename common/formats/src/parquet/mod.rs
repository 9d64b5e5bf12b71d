//! Parquet files, with the metadata that pandas and Arrow add to them.

mod cursor;
mod group;
mod leaf_type;
mod metadata;
mod schema;
mod table;
mod write;

pub use table::ParquetTable;
pub use write::ParquetWriter;
