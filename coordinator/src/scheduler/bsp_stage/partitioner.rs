//! Partitions the blocks of a BSP stage into one contiguous range per worker, minimising the makespan.

use std::cmp::Reverse;
use std::ops::Range;

use spotsne_runtime::bsp::ResourceRequirements;

use crate::scheduler::WorkerId;

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub worker: WorkerId,
    /// Throughput, in cost units per unit of time.
    pub speed: f64,
    pub memory: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ShardAssignment {
    pub worker: WorkerId,
    pub blocks: Range<usize>,
}

pub struct Partitioner {
    /// Prefix sums over the blocks, starting with 0.
    costs: Vec<u64>,
    memories: Vec<u64>,
    shard_memory: u64,
    pub max_useful_shards: usize,
}

impl Partitioner {
    pub fn new(requirements: &ResourceRequirements) -> Self {
        let (mut costs, mut memories) = (vec![0], vec![0]);
        for (index, block) in requirements.blocks.iter().enumerate() {
            costs.push(costs[index] + block.cost.max(1));
            memories.push(memories[index] + block.memory);
        }
        Self {
            costs,
            memories,
            shard_memory: requirements.shard_memory,
            max_useful_shards: requirements.max_useful_shards.max(1),
        }
    }

    fn get_block_range(&self) -> Range<usize> {
        0..self.costs.len() - 1
    }

    pub fn sum_cost(&self, blocks: &Range<usize>) -> f64 {
        (self.costs[blocks.end] - self.costs[blocks.start]) as f64
    }

    /// The memory of a shard that holds `blocks`, in bytes.
    pub fn compute_shard_memory(&self, blocks: &Range<usize>) -> u64 {
        self.memories[blocks.end] - self.memories[blocks.start] + self.shard_memory
    }

    /// Returns the total memory of all blocks, and the overhead per worker, which includes one block for imbalance.
    pub fn estimate_memory(&self) -> (u64, u64) {
        let max_block_memory = self.memories.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        (self.memories[self.get_block_range().end], self.shard_memory + max_block_memory)
    }

    /// Uses the first `max_useful_shards` candidates, or more if memory requires it. Returns `None` if the blocks do
    /// not fit.
    pub fn assign_blocks(&self, candidates: &[Candidate]) -> Option<Vec<ShardAssignment>> {
        let min_worker_count = self.max_useful_shards.min(candidates.len());
        (min_worker_count..=candidates.len())
            .find_map(|worker_count| self.minimise_makespan(&candidates[..worker_count]))
            .or_else(|| {
                let mut by_descending_memory = candidates.to_vec();
                by_descending_memory.sort_by_key(|candidate| Reverse(candidate.memory));
                self.minimise_makespan(&by_descending_memory)
            })
    }

    /// Bisects for the minimum superstep duration at which all blocks can be assigned.
    fn minimise_makespan(&self, workers: &[Candidate]) -> Option<Vec<ShardAssignment>> {
        let mut best = self.assign_greedily(workers, f64::INFINITY)?;
        let min_speed = workers.iter().map(|candidate| candidate.speed).fold(f64::INFINITY, f64::min);
        let (mut lower_bound, mut upper_bound) = (0.0, self.sum_cost(&self.get_block_range()) / min_speed);
        for _ in 0..40 {
            let max_duration = (lower_bound + upper_bound) / 2.0;
            match self.assign_greedily(workers, max_duration) {
                Some(assignments) => (best, upper_bound) = (assignments, max_duration),
                None => lower_bound = max_duration,
            }
        }
        Some(best)
    }

    /// Greedily assigns each worker as many blocks as `max_duration` and its memory allow.
    fn assign_greedily(&self, workers: &[Candidate], max_duration: f64) -> Option<Vec<ShardAssignment>> {
        let mut assignments = Vec::new();
        let mut start = 0;
        for candidate in workers {
            let Some(block_memory_limit) = candidate.memory.checked_sub(self.shard_memory) else { continue };
            let (costs, memories) = (&self.costs[start..], &self.memories[start..]);
            let duration_end = costs.partition_point(|cost| (cost - costs[0]) as f64 <= max_duration * candidate.speed);
            let memory_end = memories.partition_point(|memory| memory - memories[0] <= block_memory_limit);
            let end = start + duration_end.min(memory_end) - 1;
            if end > start {
                assignments.push(ShardAssignment { worker: candidate.worker, blocks: start..end });
                start = end;
            }
        }
        (start == self.get_block_range().end && !assignments.is_empty()).then_some(assignments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spotsne_runtime::bsp::BlockCost;

    /// Assigns 12 equal blocks of 10 bytes to `workers`, given as (speed, memory), and returns the block count of each.
    fn count_assigned_blocks(max_useful_shards: usize, workers: &[(f64, u64)]) -> Option<Vec<usize>> {
        let requirements = ResourceRequirements {
            blocks: vec![BlockCost { cost: 7, memory: 10 }; 12],
            shard_memory: 5,
            max_useful_shards,
        };
        let candidate = |(id, &(speed, memory))| Candidate { worker: WorkerId(id), speed, memory };
        let candidates: Vec<_> = (0..).zip(workers).map(candidate).collect();
        let assignments = Partitioner::new(&requirements).assign_blocks(&candidates)?;
        Some(assignments.iter().map(|assignment| assignment.blocks.len()).collect())
    }

    #[test]
    fn assign_blocks_is_proportional_to_worker_speed() {
        assert_eq!(count_assigned_blocks(9, &[(1.0, 999), (1.0, 999), (1.0, 999)]), Some(vec![4, 4, 4]));
        assert_eq!(count_assigned_blocks(9, &[(3.0, 999), (1.0, 999)]), Some(vec![9, 3]));
    }

    #[test]
    fn assign_blocks_respects_worker_memory_limit() {
        assert_eq!(count_assigned_blocks(9, &[(3.0, 45), (1.0, 999)]), Some(vec![4, 8]));
        assert_eq!(count_assigned_blocks(9, &[(1.0, 64), (1.0, 65)]), None);
        assert_eq!(count_assigned_blocks(9, &[]), None);
    }

    #[test]
    fn assign_blocks_exceeds_max_useful_shards_only_for_memory() {
        assert_eq!(count_assigned_blocks(1, &[(1.0, 999), (1.0, 999)]), Some(vec![12]));
        assert_eq!(count_assigned_blocks(1, &[(1.0, 65), (1.0, 65), (1.0, 65)]), Some(vec![6, 6]));
    }
}
