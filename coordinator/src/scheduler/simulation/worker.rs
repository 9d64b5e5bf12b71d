//! A simulated worker that runs one step at a time, in the order of the fault schedule.
//!
//! It keeps computing, writing and responding after the coordinator has removed it or has crashed.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use spotsne_core::{BlobId, Error, JobId};
use spotsne_proto::command::Kind;
use spotsne_proto::{Command, TaskStatus, task_status};

use super::disk::SimulatedDisk;
use super::mock_job;

#[derive(Default)]
pub struct SimulatedWorker {
    memory: u64,
    /// The simulated busy time per block and superstep.
    nanoseconds_per_block: u64,
    pub is_stalled: bool,
    /// Commands in flight from the coordinator.
    pub commands: VecDeque<Command>,
    pub statuses: Vec<TaskStatus>,
    /// Received tasks and supersteps, each with the broadcast of its stage.
    pub pending_work: Vec<(JobId, Kind, Bytes)>,
    broadcasts: BTreeMap<JobId, Bytes>,
    shards: BTreeMap<JobId, (u64, Vec<u64>)>,
}

impl SimulatedWorker {
    pub fn new(memory: u64, nanoseconds_per_block: u64) -> Self {
        Self { memory, nanoseconds_per_block, ..Self::default() }
    }

    pub fn receive_command(&mut self) {
        let Some(Command { job, kind: Some(kind) }) = self.commands.pop_front() else { return };
        let Ok(job) = job.parse() else { return };
        match kind {
            Kind::OpenJob(_) => _ = self.broadcasts.insert(job, Bytes::new()),
            Kind::Broadcast(broadcast) => _ = self.broadcasts.insert(job, broadcast),
            Kind::CloseJob(_) => _ = (self.broadcasts.remove(&job), self.shards.remove(&job)),
            Kind::DropShard(_) => _ = self.shards.remove(&job),
            // The task completes regardless, which is the worst case.
            Kind::CancelTask(_) => {}
            work => {
                if let Kind::Superstep(superstep) = &work {
                    let epoch = superstep.blob.unwrap().epoch;
                    self.shards.retain(|other, shard| *other != job || shard.0 == epoch);
                    self.shards.entry(job).or_insert((epoch, Vec::new()));
                }
                self.pending_work.push((job, work, self.broadcasts[&job].clone()));
            }
        }
    }

    pub fn run_work(&mut self, index: usize, disk: &mut SimulatedDisk, injected_error: Option<Error>) {
        self.assert_memory_limit();
        let (job, work, broadcast) = self.pending_work.remove(index);
        let (lease, blob) = match &work {
            Kind::Assignment(task) => (task.lease, task.blob.unwrap()),
            Kind::Superstep(superstep) => (superstep.lease, superstep.blob.unwrap()),
            _ => unreachable!(),
        };
        let read_blob = &mut |blob: BlobId| disk.read_blob(job, blob);
        let result = match (injected_error, work, self.shards.get_mut(&job)) {
            (Some(injected_error), ..) => Err(injected_error),
            (_, Kind::Superstep(superstep), Some((epoch, shard))) if *epoch == blob.epoch => {
                mock_job::handle_request(shard, superstep.request, read_blob)
                    .map(|(response, values)| (task_status::Kind::ShardResponse(response), values))
            }
            (_, Kind::Superstep(_), _) => Err(Error::preempted()),
            _ => mock_job::run_task(blob, broadcast, read_blob)
                .map(|values| (task_status::Kind::Output(Bytes::new()), Some(values))),
        };
        let (kind, values) = result.unwrap_or_else(|error| (task_status::Kind::Error(error), None));
        let blob = values.map(|values| disk.write_blob(job, blob, values));
        self.statuses.push(TaskStatus {
            job: job.to_string(),
            lease,
            kind: Some(kind),
            blob,
            busy_nanoseconds: self.nanoseconds_per_block
                * self.shards.get(&job).map_or(1, |shard| shard.1.len() as u64),
            peak_memory: 0,
        });
    }

    fn assert_memory_limit(&self) {
        let task_count = self.pending_work.iter().filter(|work| matches!(work.1, Kind::Assignment(_))).count() as u64;
        let block_count = self.shards.values().map(|shard| shard.1.len() as u64).sum::<u64>();
        assert!(
            task_count * mock_job::TASK_MEMORY + block_count * mock_job::BLOCK_MEMORY <= self.memory,
            "the assigned work exceeds the worker's memory"
        );
    }
}
