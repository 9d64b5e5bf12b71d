//! Read-ahead for inputs whose every read costs a network round trip.
//!
//! An image is read a few rows at a time from each of its planes in turn. So a read that continues an earlier one
//! fetches more than it needs, and the read-ahead grows geometrically.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use spotsne_core::Source;

const MAX_BUFFERED_BYTES: u64 = 48 << 20;
const MAX_STREAMS: usize = 256;
const GROWTH_FACTOR: u64 = 8;

/// The last bytes fetched for each stream of sequential reads, oldest first. All inputs of a task max_read_ahead one.
#[derive(Default)]
pub struct StreamBuffers(Mutex<VecDeque<Stream>>);

struct Stream {
    input_index: usize,
    span: Range<u64>,
    bytes: Bytes,
}

pub struct ReadAhead {
    pub source: Arc<dyn Source>,
    pub input_index: usize,
    pub buffers: Arc<StreamBuffers>,
}

impl Source for ReadAhead {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn len(&self) -> u64 {
        self.source.len()
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.is_empty() || range.end > self.len() || range.end - range.start > MAX_BUFFERED_BYTES / GROWTH_FACTOR {
            return self.source.read_range(range);
        }
        let lock = || self.buffers.0.lock().expect("nothing panics while it holds the streams");
        let slice_range = |stream: &Stream| {
            stream.bytes.slice((range.start - stream.span.start) as usize..(range.end - stream.span.start) as usize)
        };
        let is_continued = |stream: &Stream| {
            stream.input_index == self.input_index && (stream.span.start..=stream.span.end).contains(&range.start)
        };

        let mut streams = lock();
        if let Some(stream) = streams.iter().find(|stream| is_continued(stream) && range.end <= stream.span.end) {
            return Ok(slice_range(stream));
        }
        let max_read_ahead = MAX_BUFFERED_BYTES / streams.len().max(GROWTH_FACTOR as usize) as u64;
        let earlier = streams.iter().position(is_continued).and_then(|index| streams.remove(index));
        let ahead = earlier.map_or(0, |earlier| max_read_ahead.min(GROWTH_FACTOR * earlier.bytes.len() as u64));
        drop(streams);

        let span = range.start..range.end.max(self.len().min(range.start + ahead));
        let stream = Stream { input_index: self.input_index, bytes: self.source.read_range(span.clone())?, span };
        let (requested, mut streams) = (slice_range(&stream), lock());
        streams.push_back(stream);
        while streams.len() > MAX_STREAMS
            || streams.iter().map(|stream| stream.bytes.len() as u64).sum::<u64>() > MAX_BUFFERED_BYTES
        {
            streams.pop_front();
        }
        Ok(requested)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte depends on its offset. It records the length of every read.
    #[derive(Default)]
    struct MockRemote(Mutex<Vec<usize>>);

    const PLANE_BYTES: u64 = 1 << 20;

    fn get_byte(offset: u64) -> u8 {
        (offset % 251) as u8
    }

    impl Source for MockRemote {
        fn name(&self) -> &str {
            "remote"
        }

        fn len(&self) -> u64 {
            24 * PLANE_BYTES
        }

        fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
            if range.end > self.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.0.lock().unwrap().push((range.end - range.start) as usize);
            Ok(range.map(get_byte).collect())
        }
    }

    #[test]
    fn interleaved_plane_reads_need_few_round_trips() {
        let remote = Arc::new(MockRemote::default());
        let buffered = ReadAhead { source: remote.clone(), input_index: 0, buffers: Arc::default() };
        for band in (0..PLANE_BYTES).step_by(1 << 14) {
            for start in (0..24).map(|plane| plane * PLANE_BYTES + band) {
                assert!(
                    buffered
                        .read_range(start..start + (1 << 14))
                        .unwrap()
                        .into_iter()
                        .eq((start..).take(1 << 14).map(get_byte))
                );
            }
        }
        let reads = remote.0.lock().unwrap();
        assert!(reads.len() <= 24 * 3 && reads.iter().sum::<usize>() < 30 << 20, "{reads:?}");
        assert_eq!(
            buffered.read_range(remote.len() - 1..remote.len() + 1).unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }
}
