//! Decodes the numeric types of binary files.

use half::f16;

use crate::typed_column::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

/// A numeric type with its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberType {
    pub kind: Kind,
    pub big_endian: bool,
}

/// A type that stored numbers are converted to, as by `as`.
pub trait Value: Copy + Default {
    fn from_float(value: f64) -> Self;
    fn from_integer(value: i64) -> Self;
}

macro_rules! values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            #[inline]
            fn from_float(value: f64) -> Self {
                value as $type
            }
            #[inline]
            fn from_integer(value: i64) -> Self {
                value as $type
            }
        }
    )*};
}
values!(f32, f64, i64, u16, u32, u64);

impl NumberType {
    pub fn size(self) -> usize {
        match self.kind {
            Kind::U8 | Kind::I8 => 1,
            Kind::U16 | Kind::I16 | Kind::F16 => 2,
            Kind::U32 | Kind::I32 | Kind::F32 => 4,
            Kind::U64 | Kind::I64 | Kind::F64 => 8,
        }
    }

    /// Appends the numbers in `bytes` to `values`.
    pub fn decode<T: Value>(self, bytes: &[u8], values: &mut Vec<T>) {
        let (integer, float) = (T::from_integer, T::from_float);
        match self.kind {
            Kind::U8 => self.decode_words(bytes, values, |bytes| integer(u8::from_le_bytes(bytes).into())),
            Kind::U16 => self.decode_words(bytes, values, |bytes| integer(u16::from_le_bytes(bytes).into())),
            Kind::U32 => self.decode_words(bytes, values, |bytes| integer(u32::from_le_bytes(bytes).into())),
            Kind::U64 => self.decode_words(bytes, values, |bytes| {
                let value = u64::from_le_bytes(bytes);
                i64::try_from(value).map_or(float(value as f64), integer)
            }),
            Kind::I8 => self.decode_words(bytes, values, |bytes| integer(i8::from_le_bytes(bytes).into())),
            Kind::I16 => self.decode_words(bytes, values, |bytes| integer(i16::from_le_bytes(bytes).into())),
            Kind::I32 => self.decode_words(bytes, values, |bytes| integer(i32::from_le_bytes(bytes).into())),
            Kind::I64 => self.decode_words(bytes, values, |bytes| integer(i64::from_le_bytes(bytes))),
            Kind::F16 => self.decode_words(bytes, values, |bytes| float(f16::from_le_bytes(bytes).to_f64())),
            Kind::F32 => self.decode_words(bytes, values, |bytes| float(f32::from_le_bytes(bytes).into())),
            Kind::F64 => self.decode_words(bytes, values, |bytes| float(f64::from_le_bytes(bytes))),
        }
    }

    /// Visits the numbers in `bytes` without rounding any.
    pub fn decode_scalars(self, bytes: &[u8], visit: impl FnMut(Scalar<'static>)) {
        fn decode_all<T: Value>(
            number: NumberType,
            bytes: &[u8],
            wrap: fn(T) -> Scalar<'static>,
        ) -> Vec<Scalar<'static>> {
            let mut values = Vec::new();
            number.decode(bytes, &mut values);
            values.into_iter().map(wrap).collect()
        }
        let scalars = match self.kind {
            Kind::F16 | Kind::F32 => decode_all(self, bytes, Scalar::Float),
            Kind::F64 => decode_all(self, bytes, Scalar::Double),
            Kind::U64 => {
                decode_all(Self { kind: Kind::I64, ..self }, bytes, |bits: i64| Scalar::Unsigned(bits.cast_unsigned()))
            }
            _ => decode_all(self, bytes, Scalar::Integer),
        };
        scalars.into_iter().for_each(visit);
    }

    fn decode_words<T, const N: usize>(self, bytes: &[u8], values: &mut Vec<T>, from_le_bytes: impl Fn([u8; N]) -> T) {
        let words = bytes.as_chunks::<N>().0.iter().copied();
        if self.big_endian {
            values.extend(words.map(|mut word| {
                word.reverse();
                from_le_bytes(word)
            }));
        } else {
            values.extend(words.map(from_le_bytes));
        }
    }
}
