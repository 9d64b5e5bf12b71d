//! Parses numbers with locale-specific decimal and group separators.

const MISSING: &[&str] =
    &["", "na", "n/a", "nan", "-nan", "<na>", "null", "none", "-", "?", ".", "inf", "-inf", "+inf"];

/// How the numbers of one file are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notation {
    /// A point before the decimals, and nothing between thousands.
    Plain,
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl Notation {
    /// Returns `None` unless `field` is a finite number.
    #[inline]
    pub fn parse(self, field: &[u8]) -> Option<f64> {
        let plain_value = if self == Notation::Comma { None } else { fast_float2::parse::<f64, _>(field).ok() };
        plain_value.or_else(|| self.parse_formatted(field)).filter(|value| value.is_finite())
    }

    /// Allows spaces around the number, a true minus sign, and marks between groups of three digits.
    fn parse_formatted(self, field: &[u8]) -> Option<f64> {
        let text = str::from_utf8(field).ok()?.trim();
        let (sign, text) = text.strip_prefix(['-', '\u{2212}']).map_or((1.0, text), |rest| (-1.0, rest));
        let (decimal, group) = if self == Notation::Comma { (b',', '.') } else { (b'.', ',') };
        let (whole, rest) = text.split_at(text.bytes().position(|byte| byte == decimal).unwrap_or(text.len()));
        let marks = [group, ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];
        if whole.contains(marks) {
            let mut groups = whole.split(marks);
            let is_lead = |lead: &str| (1..=3).contains(&lead.len()) && !lead.starts_with('0');
            let is_grouped = groups.next().is_some_and(is_lead) && groups.all(|digits| digits.len() == 3);
            if !is_grouped || self == Notation::Plain && whole.contains(group) {
                return None;
            }
        }
        let mut plain = [0; 64];
        let mut length = 0;
        for letter in whole.chars().filter(|letter| !marks.contains(letter)).chain(rest.chars()) {
            *plain.get_mut(length)? = if letter == char::from(decimal) { b'.' } else { u8::try_from(letter).ok()? };
            length += 1;
        }
        fast_float2::parse::<f64, _>(&plain[..length]).ok().filter(|value| *value >= 0.0).map(|value| sign * value)
    }
}

/// Parses `field` in the first notation that accepts it.
pub fn parse_any(field: &str) -> Option<f64> {
    Notation::Point.parse(field.as_bytes()).or_else(|| Notation::Comma.parse(field.as_bytes()))
}

/// Whether the field is meant as a number, even one that cannot be read, such as `12%`.
pub fn is_number_like(field: &str) -> bool {
    parse_any(field.trim_matches(['%', '$', '€', '£', '(', ')', '<', '>', '\'', '"', ' '])).is_some()
}

/// Whether the field stands for a missing number, or is a spreadsheet's error such as `#DIV/0!`.
pub fn is_missing(field: &str) -> bool {
    let is_error = field.starts_with('#') && (field.ends_with(['!', '?']) || field == "#N/A");
    is_error || MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(field))
}

#[cfg(test)]
mod tests {
    use super::Notation::{Comma, Plain, Point};

    #[test]
    fn separators_are_parsed_only_where_unambiguous() {
        let cases = [
            (Plain, " 1.5e3 ", Some(1500.0)),
            (Plain, "\u{2212}2", Some(-2.0)),
            (Plain, "1,234", None),
            (Plain, "--1", None),
            (Plain, "inf", None),
            (Point, "-1,234.5", Some(-1234.5)),
            (Point, "1,5", None),
            (Point, "0,123", None),
            (Comma, "1.234,5", Some(1234.5)),
            (Comma, "1\u{202f}234,5", Some(1234.5)),
            (Comma, "-1,5E-2", Some(-0.015)),
            (Comma, "1.5", None),
            (Comma, "1,2,3", None),
        ];
        for (notation, field, expected) in cases {
            assert_eq!(notation.parse(field.as_bytes()), expected, "{field:?} as {notation:?}");
        }
    }
}
