//! The TEXT segment: keys and values between delimiters.

use std::collections::HashMap;

/// Values stay bytes, so that they are written back as they were, whatever their encoding.
#[derive(Clone, Debug, Default)]
pub struct Keywords {
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// By key in upper case.
    indices: HashMap<Vec<u8>, usize>,
}

impl Keywords {
    /// Adds the keys of a segment that are not yet known. The segment's first byte is its delimiter.
    pub fn add_segment(&mut self, segment: &[u8]) {
        let Some((&delimiter, mut rest)) = segment.split_first() else { return };
        // Keys hold no delimiter, so one that follows a key's own ends an empty value, which many writers allow.
        while let Some(key_length) = memchr::memchr(delimiter, rest) {
            let key = rest[..key_length].trim_ascii();
            rest = &rest[key_length + 1..];
            let mut value = Vec::new();
            while let Some((&byte, after)) = rest.split_first() {
                rest = after;
                if byte == delimiter {
                    let Some(after) = rest.strip_prefix(&[delimiter]) else { break };
                    rest = after;
                }
                value.push(byte);
            }
            if !key.is_empty() && !self.indices.contains_key(&key.to_ascii_uppercase()) {
                self.set(key, value);
            }
        }
    }

    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) {
        let index = *self.indices.entry(key.as_ref().to_ascii_uppercase()).or_insert(self.pairs.len());
        if index == self.pairs.len() {
            self.pairs.push((key.as_ref().to_vec(), Vec::new()));
        }
        self.pairs[index].1 = value.into();
    }

    /// Moves the value of `key`, given in upper case, to `new_key`.
    pub fn rename(&mut self, key: &str, new_key: &str) {
        for (name, value) in std::mem::take(self).pairs {
            self.set(if name.eq_ignore_ascii_case(key.as_bytes()) { new_key.as_bytes() } else { &name }, value);
        }
    }

    /// The trimmed value of a key, given in upper case, unless that is empty.
    pub fn get_text(&self, key: &str) -> Option<String> {
        let value = String::from_utf8_lossy(&self.pairs[*self.indices.get(key.as_bytes())?].1);
        Some(value.trim_matches(|letter: char| letter.is_whitespace() || letter == '\0').to_owned())
            .filter(|text| !text.is_empty())
    }

    /// Whether any key starts with `prefix`, given in upper case.
    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.indices.keys().any(|key| key.starts_with(prefix.as_bytes()))
    }

    pub fn get_number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get_text(key)?.parse().ok()
    }

    /// Uses a delimiter that occurs in no key or value, since readers disagree on escaped ones. There may be none.
    pub fn to_segment(&self) -> Option<Vec<u8>> {
        let is_free = |delimiter: &u8| {
            self.pairs.iter().all(|(key, value)| !key.contains(delimiter) && !value.contains(delimiter))
        };
        let delimiter = b"/|\x0c".iter().copied().chain(1..32).find(is_free)?;
        let mut segment = vec![delimiter];
        for word in self.pairs.iter().flat_map(|(key, value)| [key, value]) {
            segment.extend_from_slice(if word.is_empty() { b" " } else { word });
            segment.push(delimiter);
        }
        Some(segment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubled_delimiters_are_text_within_a_value_and_an_empty_value_after_a_key() {
        let mut keywords = Keywords::default();
        keywords.add_segment(b"/$p1s/GFP//FITC-A/$P2S//  $P3S /a////b/$FIL///x/LAST/no end");
        let values = ["$P1S", "$P2S", "$P3S", "$FIL", "LAST"].map(|key| keywords.get_text(key).unwrap_or_default());
        assert_eq!(values, ["GFP/FITC-A", "", "a//b", "/x", "no end"]);
    }
}
