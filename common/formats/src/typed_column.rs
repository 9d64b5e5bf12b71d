//! Typed values and columns, from which Parquet, h5ad and FCS files are written.

use std::cmp::Ordering;

/// One value of a copied column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    Text(&'a [u8]),
}

impl Scalar<'_> {
    /// Returns the nearest f64. Booleans are 0 and 1; nulls and text are NaN.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Null | Self::Text(_) => f64::NAN,
            Self::Boolean(value) => value.into(),
            Self::Integer(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Unsigned,
    Double,
    Text,
    Float,
    Boolean,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TypedColumn {
    Integer(Vec<i64>),
    Unsigned(Vec<u64>),
    Double(Vec<f64>),
    Text(Vec<String>),
    Float(Vec<f32>),
    Boolean(Vec<bool>),
}

impl TypedColumn {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Integer(values) => values.len(),
            Self::Unsigned(values) => values.len(),
            Self::Double(values) => values.len(),
            Self::Text(values) => values.len(),
            Self::Float(values) => values.len(),
            Self::Boolean(values) => values.len(),
        }
    }

    pub fn kind(&self) -> ColumnType {
        match self {
            Self::Integer(_) => ColumnType::Integer,
            Self::Unsigned(_) => ColumnType::Unsigned,
            Self::Double(_) => ColumnType::Double,
            Self::Text(_) => ColumnType::Text,
            Self::Float(_) => ColumnType::Float,
            Self::Boolean(_) => ColumnType::Boolean,
        }
    }
}

/// What a writer must know about a column before its first value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnSchema {
    pub column_type: ColumnType,
    pub is_nullable: bool,
    pub is_categorical: bool,
}

impl From<ColumnType> for ColumnSchema {
    fn from(column_type: ColumnType) -> Self {
        Self { column_type, is_nullable: false, is_categorical: false }
    }
}

/// A column of a data frame.
#[derive(Clone, Debug, PartialEq)]
pub struct FrameColumn {
    /// One for each row. A null row holds 0, NaN, false or empty text.
    pub values: TypedColumn,
    /// True for each null row. Empty if the column is not nullable.
    pub nulls: Vec<bool>,
    pub is_categorical: bool,
}

impl From<TypedColumn> for FrameColumn {
    fn from(values: TypedColumn) -> Self {
        Self { values, nulls: Vec::new(), is_categorical: false }
    }
}

impl FrameColumn {
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row).is_some_and(|&is_null| is_null)
    }

    /// Returns the distinct values in ascending order, and each row's index among them, or -1 for a null.
    pub fn encode_categories(&self) -> (TypedColumn, Vec<i64>) {
        match &self.values {
            TypedColumn::Integer(values) => self.encode(values, Ord::cmp, TypedColumn::Integer),
            TypedColumn::Unsigned(values) => self.encode(values, Ord::cmp, TypedColumn::Unsigned),
            TypedColumn::Double(values) => self.encode(values, f64::total_cmp, TypedColumn::Double),
            TypedColumn::Float(values) => self.encode(values, f32::total_cmp, TypedColumn::Float),
            TypedColumn::Boolean(values) => self.encode(values, Ord::cmp, TypedColumn::Boolean),
            TypedColumn::Text(values) => {
                self.encode(values, |a, b| compare_labels(a.as_bytes(), b.as_bytes()), TypedColumn::Text)
            }
        }
    }

    fn encode<T: Clone>(
        &self,
        values: &[T],
        compare: fn(&T, &T) -> Ordering,
        create_column: fn(Vec<T>) -> TypedColumn,
    ) -> (TypedColumn, Vec<i64>) {
        let mut rows: Vec<_> = (0..values.len()).filter(|&row| !self.is_null(row)).collect();
        rows.sort_unstable_by(|&a, &b| compare(&values[a], &values[b]));
        let (mut categories, mut codes) = (Vec::new(), vec![-1; values.len()]);
        for equal_rows in rows.chunk_by(|&a, &b| compare(&values[a], &values[b]).is_eq()) {
            equal_rows.iter().for_each(|&row| codes[row] = categories.len() as i64);
            categories.push(values[equal_rows[0]].clone());
        }
        (create_column(categories), codes)
    }
}

/// Natural order: numbers by value, then text, in which digit sequences compare by value (`c2` before `c10`).
pub fn compare_labels(a: &[u8], b: &[u8]) -> Ordering {
    fn split_tokens(label: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        let tokens = label.chunk_by(|byte, next| byte.is_ascii_digit() && next.is_ascii_digit());
        tokens.map(|token| (if token[0].is_ascii_digit() { b'0' } else { token[0] }, token.len(), token))
    }
    if a == b {
        return Ordering::Equal;
    }
    let parse = |label| fast_float2::parse::<f64, _>(label).ok().filter(|value| value.is_finite());
    let by_value = match (parse(a), parse(b)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (a, b) => a.is_none().cmp(&b.is_none()),
    };
    by_value.then_with(|| split_tokens(a).cmp(split_tokens(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn categories_are_in_natural_order_and_exclude_nulls() {
        let create_texts = |texts: &[&str]| TypedColumn::Text(texts.iter().map(|&text| text.to_owned()).collect());
        let values = create_texts(&["c10", "10", "", "c2", "-1", "2", "10"]);
        let column = FrameColumn { values, nulls: (0..7).map(|row| row == 2).collect(), is_categorical: true };
        let expected_categories = create_texts(&["-1", "2", "10", "c2", "c10"]);
        assert_eq!(column.encode_categories(), (expected_categories, vec![4, 2, -1, 3, 0, 1, 2]));
    }
}
