//! Bulk synchronous parallel (BSP) stages, for iterative algorithms whose workers keep state.
//!
//! The data is a list of blocks, and each shard holds a range of them. In a superstep, a [`BspProgram`] on the
//! coordinator sends one request to each [`BspShard`] and receives one response from each. The scheduler assigns the
//! blocks, and starts a new epoch from the last checkpoint whenever the workers change.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spotsne_core::codec::{decode, encode};
use spotsne_core::{BlobRange, Checkpoint, Result};

use crate::TaskContext;

/// The coordinator's side. Neither its output nor the shards' concatenated blobs may depend on the block assignment.
///
/// It is called outside the scheduler's lock, so a call may be slow.
pub trait BspProgram: Send {
    type Request;
    type Response;
    type Output;

    /// Called once.
    fn get_requirements(&self) -> ResourceRequirements;

    /// Starts an epoch, at any time, and discards all progress since `checkpoint`, or since the start without one.
    ///
    /// `shards` are non-empty, consecutive ranges that cover all blocks. Returns the first request for each new shard.
    fn begin_epoch(&mut self, shards: &[Range<usize>], checkpoint: Option<&Checkpoint>) -> Result<Vec<Self::Request>>;

    /// Takes one result for each shard, in order. `checkpoint_requested` stays true until a checkpoint is returned.
    fn advance(
        &mut self,
        results: Vec<ShardResult<Self::Response>>,
        checkpoint_requested: bool,
    ) -> Result<Advance<Self::Request, Self::Output>>;
}

/// A worker's side. It lives for one epoch, and handles its requests one at a time on the job's rayon pool.
pub trait BspShard: Default + Send + 'static {
    /// Unique among all job kinds, like [`Task::NAME`](crate::Task::NAME).
    const NAME: &'static str;
    type Request: Serialize + DeserializeOwned;
    type Response: Serialize + DeserializeOwned;

    fn handle_request(&mut self, request: Self::Request, context: &TaskContext) -> Result<Self::Response>;
}

#[derive(Clone, Debug)]
pub struct ResourceRequirements {
    /// At least one.
    pub blocks: Vec<BlockCost>,
    /// The bytes that each shard holds in addition to its blocks.
    pub shard_memory: u64,
    /// More shards than this would not be faster, and are used only if memory requires them.
    pub max_useful_shards: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockCost {
    /// The block's time in one superstep, in any unit.
    pub cost: u64,
    /// The block's resident bytes.
    pub memory: u64,
}

pub struct ShardResult<Response = Bytes> {
    pub response: Response,
    /// The whole blob that the shard wrote in this superstep, if any.
    pub blob: Option<BlobRange>,
}

pub enum Advance<Request = Bytes, Output = Bytes> {
    Continue {
        requests: Vec<Request>,
        /// A checkpoint whose blobs are all written. The scheduler may then drop `requests` and start an epoch from it.
        checkpoint: Option<Checkpoint>,
        progress: Option<Progress>,
    },
    /// Becomes the stage's result.
    Finished { output: Output, blobs: Vec<BlobRange> },
}

#[derive(Debug, Default)]
pub struct Progress {
    /// The number of completed iterations.
    pub iteration: u64,
    /// The loss, if it was measured in this iteration.
    pub kld: Option<f64>,
    pub preview: Option<Preview>,
    /// A line for the user.
    pub notice: Option<String>,
}

/// An image for the status page: `side` x `side` densities from 0 to 255, in row-major order.
#[derive(Clone, Debug)]
pub struct Preview {
    pub side: u32,
    pub density: Bytes,
}

/// A [`BspProgram`] whose messages are serialised.
pub type EncodedProgram = Box<dyn BspProgram<Request = Bytes, Response = Bytes, Output = Bytes>>;

/// [`BspShard::handle_request`] with serialised messages.
pub type EncodedShard = Box<dyn FnMut(&[u8], &TaskContext) -> Result<Bytes> + Send>;

pub(crate) fn encode_program(
    program: impl BspProgram<Request: Serialize, Response: DeserializeOwned, Output: Serialize> + 'static,
) -> EncodedProgram {
    Box::new(EncodingAdapter(program))
}

struct EncodingAdapter<P>(P);

impl<P: BspProgram<Request: Serialize, Response: DeserializeOwned, Output: Serialize>> BspProgram
    for EncodingAdapter<P>
{
    type Request = Bytes;
    type Response = Bytes;
    type Output = Bytes;

    fn get_requirements(&self) -> ResourceRequirements {
        self.0.get_requirements()
    }

    fn begin_epoch(&mut self, shards: &[Range<usize>], checkpoint: Option<&Checkpoint>) -> Result<Vec<Bytes>> {
        self.0.begin_epoch(shards, checkpoint).map(encode_requests)
    }

    fn advance(&mut self, results: Vec<ShardResult>, checkpoint_requested: bool) -> Result<Advance> {
        let decode_result =
            |result: ShardResult| Ok(ShardResult { response: decode(&result.response)?, blob: result.blob });
        let results = results.into_iter().map(decode_result).collect::<Result<_>>()?;
        Ok(match self.0.advance(results, checkpoint_requested)? {
            Advance::Continue { requests, checkpoint, progress } => {
                Advance::Continue { requests: encode_requests(requests), checkpoint, progress }
            }
            Advance::Finished { output, blobs } => Advance::Finished { output: encode(&output).into(), blobs },
        })
    }
}

fn encode_requests(requests: Vec<impl Serialize>) -> Vec<Bytes> {
    requests.into_iter().map(|request| encode(&request).into()).collect()
}
