//! Serves small reads from pages. Libraries read a tag or a name at a time, and any read may be a round trip.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use spotsne_core::Source;

use crate::cache::BlockCache;

const PAGE_BYTES: u64 = 32 << 10;
const MAX_PAGE_COUNT: usize = 16;

pub struct PagedSource {
    source: Arc<dyn Source>,
    pages: BlockCache,
}

impl PagedSource {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, pages: BlockCache::new(MAX_PAGE_COUNT * PAGE_BYTES as usize) }
    }

    fn load_page(&self, start: u64) -> io::Result<Bytes> {
        self.pages.get_or_load(&[start as usize], || self.source.read_range(start..self.len().min(start + PAGE_BYTES)))
    }
}

impl Source for PagedSource {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn len(&self) -> u64 {
        self.source.len()
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.source.read_range(range)
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let length = buffer.len() as u64;
        if length > PAGE_BYTES || offset.saturating_add(length) > self.len() {
            return self.source.read_at(offset, buffer);
        }
        while !buffer.is_empty() {
            let within = offset % PAGE_BYTES;
            offset += buffer.write(&self.load_page(offset - within)?[within as usize..])? as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spotsne_core::BytesSource;
    use spotsne_simd::random::Random;

    use super::*;

    #[test]
    fn reads_match_the_source_within_across_and_past_pages() {
        let bytes: Vec<u8> = (0..20 * PAGE_BYTES + 77).map(|offset| (offset % 251) as u8).collect();
        let paged = PagedSource::new(Arc::new(BytesSource::new("file", bytes.clone())));
        let mut random = Random::new(1, 0);
        for _ in 0..5000 {
            let offset = (random.below(22) * PAGE_BYTES + random.below(200)).saturating_sub(100) as usize;
            let mut buffer = vec![0; 1 + random.below(100) as usize];
            let expected = bytes.get(offset..offset + buffer.len());
            assert_eq!(paged.read_at(offset as u64, &mut buffer).ok().map(|()| &buffer[..]), expected);
        }
        assert!(paged.read_at(u64::MAX, &mut [0; 8]).is_err());
    }
}
