//! Size-bounded cache of blocks that are expensive to fetch or decompress.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use bytes::Bytes;

/// Holds one strip of 49 interleaved planes at a width of 2048 pixels.
const IMAGE_CAPACITY_BYTES: usize = 64 << 20;

/// Evicts in FIFO order. The newest block is retained even if it exceeds the capacity.
pub struct BlockCache {
    capacity_bytes: usize,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    by_key: HashMap<Vec<usize>, Bytes>,
    insertion_order: VecDeque<Vec<usize>>,
    total_bytes: usize,
}

impl BlockCache {
    pub fn new(capacity_bytes: usize) -> BlockCache {
        BlockCache { capacity_bytes, blocks: Mutex::default() }
    }

    pub fn with_image_capacity() -> BlockCache {
        BlockCache::new(IMAGE_CAPACITY_BYTES)
    }

    pub fn get_or_load<E>(&self, key: &[usize], load: impl FnOnce() -> Result<Bytes, E>) -> Result<Bytes, E> {
        let lock = || self.blocks.lock().expect("the cache mutex is not poisoned");
        if let Some(block) = lock().by_key.get(key) {
            return Ok(block.clone());
        }
        let block = load()?;
        let mut blocks = lock();
        while blocks.total_bytes + block.len() > self.capacity_bytes
            && let Some(oldest) = blocks.insertion_order.pop_front()
        {
            blocks.total_bytes -= blocks.by_key.remove(&oldest).map_or(0, |block| block.len());
        }
        if blocks.by_key.insert(key.to_vec(), block.clone()).is_none() {
            blocks.insertion_order.push_back(key.to_vec());
            blocks.total_bytes += block.len();
        }
        Ok(block)
    }
}
