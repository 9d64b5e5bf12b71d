//! Finds the TEXT and DATA segments. Writers often get the offsets of DATA wrong in either HEADER or TEXT.

use std::ops::Range;

use spotsne_core::Source;

use super::keywords::Keywords;
use crate::{Error, Result, read_bytes};

pub const HEADER_BYTES: u64 = 58;
/// The HEADER has eight digits for each offset.
pub const MAX_HEADER_OFFSET: u64 = 99_999_999;
const MAX_TEXT_BYTES: u64 = 32 << 20;

pub struct Segments {
    pub keywords: Keywords,
    text: Range<u64>,
    /// The first and last byte of DATA, as the HEADER and as TEXT give them.
    stated_offsets: [[u64; 2]; 2],
    file_bytes: u64,
}

impl Segments {
    pub fn read(source: &dyn Source) -> Result<Self> {
        let (name, file_bytes) = (source.name(), source.len());
        let header = read_bytes(source, 0..file_bytes.min(HEADER_BYTES))?;
        if !header.starts_with(b"FCS") || file_bytes < HEADER_BYTES {
            return Err(Error::invalid(name, "it is not an FCS file"));
        }
        let offset =
            |field: usize| String::from_utf8_lossy(&header[10 + 8 * field..][..8]).trim().parse().unwrap_or(0u64);
        let text = offset(0)..file_bytes.min(offset(1) + 1);
        if text.start < HEADER_BYTES || text.is_empty() || text.end - text.start > MAX_TEXT_BYTES {
            return Err(Error::invalid(name, "its HEADER points to no TEXT segment of a likely size"));
        }
        let (mut keywords, primary) = (Keywords::default(), read_bytes(source, text.clone())?);
        keywords.add_segment(&primary);

        let pair = |keywords: &Keywords, keys: [&str; 2]| keys.map(|key| keywords.get_number(key).unwrap_or(0u64));
        let [first, last] = pair(&keywords, ["$BEGINSTEXT", "$ENDSTEXT"]);
        if first >= text.end && first < last && last < file_bytes && last - first < MAX_TEXT_BYTES {
            // Some instruments keep an archive here.
            let supplement = read_bytes(source, first..last + 1)?;
            if supplement[0] == primary[0] {
                keywords.add_segment(&supplement);
            }
        }
        let stated_offsets = [[offset(2), offset(3)], pair(&keywords, ["$BEGINDATA", "$ENDDATA"])];
        Ok(Self { keywords, text, stated_offsets, file_bytes })
    }

    /// Returns the offset of the first event and the event count.
    pub fn locate_events(&self, event_bytes: u64) -> Result<(u64, u64), String> {
        let stated = self.keywords.get_number::<u64>("$TOT");
        if stated == Some(0) {
            return Ok((0, 0));
        }
        let mut candidates: Vec<_> = self
            .stated_offsets
            .iter()
            .filter_map(|&offsets| self.score_offsets(offsets, stated, event_bytes))
            .collect();
        candidates.sort_unstable();
        match candidates[..] {
            [(score, index), (best_score, best)] if score == best_score && index != best => {
                Err(format!("its HEADER and TEXT disagree on whether DATA starts at byte {} or {}", index.0, best.0))
            }
            [.., (_, best)] => Ok(best),
            [] => Err(format!(
                "no DATA segment holds its {} events of {event_bytes} bytes, so it may have been cut short",
                stated.map_or("unknown number of".to_owned(), |events| events.to_string())
            )),
        }
    }

    /// Names the offsets that disagree with `data`, the bytes that are read. An unset offset is not overruled, nor is
    /// an end that leaves room for padding or is off by one.
    pub fn describe_overruled_offsets(&self, data: Range<u64>) -> Option<String> {
        let is_unset = |offset| offset == 0 || offset == MAX_HEADER_OFFSET;
        let is_overruled = |&([first, last], _): &([u64; 2], &str)| {
            !is_unset(first)
                && (first != data.start
                    || !is_unset(last) && (last.saturating_add(2) < data.end || last > self.file_bytes))
        };
        let ([first, last], segment) = self.stated_offsets.into_iter().zip(["HEADER", "TEXT"]).find(is_overruled)?;
        (!data.is_empty()).then(|| {
            format!("the {segment} offsets of DATA, {first} to {last}, do not fit the file and are overruled: reading bytes {} to {}", data.start, data.end - 1)
        })
    }

    /// Scores a pair of DATA offsets, and returns their start and event count. `None` if they do not fit the file.
    fn score_offsets(
        &self,
        [first, last]: [u64; 2],
        stated: Option<u64>,
        event_bytes: u64,
    ) -> Option<(u8, (u64, u64))> {
        let length = last.checked_sub(first)?.checked_add(1);
        let length = length.filter(|_| last != MAX_HEADER_OFFSET);
        let events = stated.or(length.map(|length| length / event_bytes))?;
        let bytes = events.checked_mul(event_bytes)?;
        let end = first.checked_add(bytes).filter(|&end| end <= self.file_bytes && events > 0)?;
        // A TEXT whose last offset is one too far may share a byte with DATA.
        if first < HEADER_BYTES || first + 1 < self.text.end && end > self.text.start {
            return None;
        }
        let score = match length {
            Some(length) if length.abs_diff(bytes) <= 1 => 4,
            // Surplus bytes are padding, unless there are enough for each event to be wider than stated.
            Some(length) if length > bytes && (length % events > 1 || length - bytes < events) => 0,
            None if first != MAX_HEADER_OFFSET => 0,
            _ => return None,
        };
        let follows_text = first == self.text.end;
        let ends_file = [0, 8].contains(&(self.file_bytes - end));
        Some((score + u8::from(follows_text) + 2 * u8::from(ends_file), (first, events)))
    }
}
