//! Log messages that tests count or expect to be absent, so that renaming one cannot make an assertion vacuous.

pub const CLIENT_REATTACHED: &str = "client reattached to its job";
pub const WORK_FAILED: &str = "work failed";
pub const WORKER_DISCONNECTED: &str = "worker stream closed";
pub const TASK_OVERDUE: &str = "task is overdue; running it on another worker too";
pub const SHARD_OVERDUE: &str = "shard is overdue; reassigning its blocks";
pub const WORKER_STALLED: &str = "worker is stalled; avoiding it until it responds";
pub const WORKER_SLOW: &str = "worker is slow; avoiding it temporarily";
pub const WORKER_RECOVERED: &str = "worker is no longer avoided";
