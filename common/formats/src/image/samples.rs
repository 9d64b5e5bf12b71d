//! Converts blocks of stored samples to values.

use spotsne_simd::dispatch;

use crate::number::{Kind, NumberType, Value};

/// A strided 2D view into a block of encoded values. `start` and `strides` are in elements.
pub struct StridedWindow {
    pub start: usize,
    pub size: [usize; 2],
    pub strides: [usize; 2],
}

impl StridedWindow {
    /// Decodes the window into the top left of `out`, whose row stride is `out_width`.
    pub fn copy_values<T: Value>(&self, block: &[u8], number: NumberType, out: &mut [T], out_width: usize) {
        let ([height, width], size) = (self.size, number.size());
        let rows = out.chunks_mut(out_width).take(height).enumerate();
        let rows = rows.map(|(row, out)| (&block[(self.start + row * self.strides[0]) * size..], &mut out[..width]));
        // The usual camera formats are converted in one vectorised pass. ImageJ writes big-endian files.
        match (self.strides[1], number.kind, number.big_endian) {
            (1, Kind::U8, _) => convert_rows(rows, |[byte]| T::from_integer(byte.into())),
            (1, Kind::U16, false) => convert_rows(rows, |bytes| T::from_integer(u16::from_le_bytes(bytes).into())),
            (1, Kind::U16, true) => convert_rows(rows, |bytes| T::from_integer(u16::from_be_bytes(bytes).into())),
            (stride, ..) => {
                let (mut gathered, mut values) = (Vec::new(), Vec::new());
                for (line, out_row) in rows {
                    values.clear();
                    if stride == 1 {
                        number.decode(&line[..width * size], &mut values);
                    } else {
                        gathered.clear();
                        line.chunks(stride * size).take(width).for_each(|from| gathered.extend(&from[..size]));
                        number.decode(&gathered, &mut values);
                    }
                    out_row.copy_from_slice(&values);
                }
            }
        }
    }
}

fn convert_rows<'a, T: 'a, const N: usize>(
    rows: impl Iterator<Item = (&'a [u8], &'a mut [T])>,
    convert: impl Fn([u8; N]) -> T,
) {
    for (line, out_row) in rows {
        let pairs = out_row.iter_mut().zip(line.as_chunks().0);
        dispatch!(_simd => pairs.for_each(|(to, &from)| *to = convert(from)));
    }
}

/// Expands samples of `bit_count` <= 16 bits, most significant first, to one byte each, or two in native order.
/// Each packed row of `row_length` samples starts at a byte boundary.
pub fn unpack_samples(packed: &[u8], row_length: usize, bit_count: usize) -> Vec<u8> {
    let mut samples = Vec::new();
    for row in packed.chunks_exact((row_length * bit_count).div_ceil(8)) {
        let (mut bytes, mut buffer, mut buffered_bits) = (row.iter(), 0u32, 0);
        for _ in 0..row_length {
            while buffered_bits < bit_count {
                buffer = buffer << 8 | u32::from(*bytes.next().expect("a row has all its samples"));
                buffered_bits += 8;
            }
            buffered_bits -= bit_count;
            let sample = buffer >> buffered_bits & ((1 << bit_count) - 1);
            if bit_count <= 8 { samples.push(sample as u8) } else { samples.extend((sample as u16).to_ne_bytes()) }
        }
    }
    samples
}
