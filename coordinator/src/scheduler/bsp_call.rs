//! A call of a `BspProgram` method. It may be slow, so it owns the program and runs outside the scheduler's lock.

use std::ops::Range;

use spotsne_core::{Checkpoint, Error, JobId};
use spotsne_runtime::bsp::{Advance, EncodedProgram, ShardResult};

/// Responses up to this total size are processed in less time than a context switch takes.
const MAX_CHEAP_CALL_BYTES: usize = 256 << 10;

pub struct BspCall {
    pub(super) job: JobId,
    pub(super) epoch: u64,
    pub(super) program: EncodedProgram,
    pub(super) method: BspMethod,
}

pub(super) enum BspMethod {
    BeginEpoch { block_ranges: Vec<Range<usize>>, checkpoint: Option<Checkpoint> },
    Advance { results: Vec<ShardResult>, checkpoint_requested: bool },
}

/// The result of a call, with the program that it returns to the scheduler.
pub struct BspCallResult {
    pub(super) job: JobId,
    pub(super) epoch: u64,
    pub(super) program: EncodedProgram,
    pub(super) advance: Result<Advance, Error>,
}

impl BspCall {
    pub fn is_cheap(&self) -> bool {
        let BspMethod::Advance { results, .. } = &self.method else { return false };
        results.iter().map(|result| result.response.len()).sum::<usize>() <= MAX_CHEAP_CALL_BYTES
    }

    pub fn run_call(self) -> BspCallResult {
        let Self { job, epoch, mut program, method } = self;
        let advance = Error::catch_panic(|| match method {
            BspMethod::BeginEpoch { block_ranges, checkpoint } => Ok(Advance::Continue {
                requests: program.begin_epoch(&block_ranges, checkpoint.as_ref())?,
                checkpoint: None,
                progress: None,
            }),
            BspMethod::Advance { results, checkpoint_requested } => program.advance(results, checkpoint_requested),
        });
        BspCallResult { job, epoch, program, advance }
    }
}
