//! Turns the leaf columns of a file into the columns of a table.

use parquet::errors::Result;
use parquet::file::reader::FileReader;

use super::cursor::Cursor;
use super::leaf_type::{LeafType, StoredValue};
use super::metadata::{FieldMetadata, FrameMetadata, RangeIndex};
use crate::table::{Column, Role};
use crate::typed_column::Scalar;

/// The rows whose lists are measured.
const LIST_SAMPLE_ROWS: usize = 256;

/// A leaf column that can be read.
pub struct Leaf {
    /// Among the file's leaf columns.
    pub index: usize,
    pub name: String,
    pub leaf_type: LeafType,
    pub metadata: FieldMetadata,
    /// For a list, its length in every row.
    pub list_length: Option<usize>,
}

/// Returns the readable leaves, and the names of the fields that have others.
pub fn find_leaves(reader: &dyn FileReader, frame: &FrameMetadata) -> Result<(Vec<Leaf>, Vec<String>)> {
    let (mut leaves, mut skipped_names) = (Vec::new(), Vec::new());
    let schema = reader.metadata().file_metadata().schema_descr();
    let mut leaf_counts = vec![0; schema.root_schema().get_fields().len()];
    (0..schema.num_columns()).for_each(|index| leaf_counts[schema.get_column_root_idx(index)] += 1);
    for (index, column) in schema.columns().iter().enumerate() {
        let field_name = &column.path().parts()[0];
        let metadata = frame.fields.get(field_name).copied().unwrap_or_default();
        let is_only_leaf = leaf_counts[schema.get_column_root_idx(index)] == 1;
        match (LeafType::from_descriptor(column, metadata.duration_units), column.max_rep_level()) {
            (Some(leaf_type), 0) => {
                leaves.push(Leaf { index, name: column.path().string(), leaf_type, metadata, list_length: None });
            }
            (Some(leaf_type), 1)
                if is_only_leaf
                    && leaf_type.is_number()
                    && let list_length @ Some(1..) = match metadata.list_length {
                        None => measure_lists(reader, index, leaf_type)?,
                        fixed_length => fixed_length,
                    } =>
            {
                leaves.push(Leaf { index, name: field_name.clone(), leaf_type, metadata, list_length });
            }
            _ => skipped_names.push(field_name.clone()),
        }
    }
    skipped_names.dedup();
    Ok((leaves, skipped_names))
}

/// Returns the length that the first rows' lists share, if the value count of every row group agrees with it.
fn measure_lists(reader: &dyn FileReader, leaf_index: usize, leaf_type: LeafType) -> Result<Option<usize>> {
    let groups = reader.metadata().row_groups();
    let Some(first_group) = groups.iter().position(|group| group.num_rows() > 0) else { return Ok(None) };
    let row_count = LIST_SAMPLE_ROWS.min(groups[first_group].num_rows() as usize);
    let mut lengths = Vec::new();
    let mut cursor = Cursor::new(&*reader.get_row_group(first_group)?, leaf_index, leaf_type)?;
    cursor.read(0, row_count, |position, value| match lengths.last_mut() {
        Some(length) if position > 0 => *length = position + 1,
        _ => lengths.push(usize::from(!matches!(value, StoredValue::Scalar(Scalar::Null)))),
    })?;
    lengths.retain(|&length| length > 0);
    lengths.dedup();
    let [length] = lengths[..] else { return Ok(None) };
    // A null list counts as one value.
    let is_consistent = groups.iter().all(|group| {
        let shortfall =
            i128::from(group.num_rows()) * length as i128 - i128::from(group.column(leaf_index).num_values());
        u128::try_from(shortfall).is_ok_and(|shortfall| shortfall.is_multiple_of(length as u128 - 1))
    });
    Ok(is_consistent.then_some(length))
}

impl Leaf {
    pub fn count_columns(&self) -> usize {
        self.list_length.unwrap_or(1)
    }

    /// The elements of a list `NAME` are the columns `NAME_1`, `NAME_2` and so on.
    pub fn create_column(&self, position: usize) -> Column {
        let index_level = self.name.strip_prefix("__index_level_").and_then(|rest| rest.strip_suffix("__"));
        let name = match index_level {
            _ if self.list_length.is_some() => format!("{}_{}", self.name, position + 1),
            Some("0") => "index".to_owned(),
            Some(level) => format!("index_{level}"),
            None => self.name.clone(),
        };
        let is_number = self.leaf_type.is_number();
        match self.metadata {
            FieldMetadata { is_index, .. } if is_index || index_level.is_some() => {
                Column::with_role(name, is_number, Role::Index)
            }
            FieldMetadata { is_categorical: true, .. } => Column::with_role(name, is_number, Role::Category),
            _ if self.leaf_type.is_time() => Column::with_role(name, is_number, Role::Time),
            _ => Column::new(name, is_number),
        }
    }
}

impl RangeIndex {
    /// Returns nothing for the default index, and for one that describes other rows, as in a filtered copy.
    pub fn create_column(&self, row_count: u64) -> Option<Column> {
        let is_default = self.name.is_none() && (self.start, self.step) == (0, 1);
        let distance = (i128::from(self.stop) - i128::from(self.start)) * i128::from(self.step.signum());
        let length = u64::try_from(distance).ok().filter(|_| self.step != 0)?.div_ceil(self.step.unsigned_abs());
        (!is_default && length == row_count)
            .then(|| Column::with_role(self.name.as_deref().unwrap_or("index"), true, Role::Index))
    }

    pub fn get(&self, row: u64) -> Scalar<'static> {
        Scalar::Integer(self.start.wrapping_add(self.step.wrapping_mul(row.cast_signed())))
    }
}
