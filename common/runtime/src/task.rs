//! Tasks, and the table through which a worker finds their code.

use std::any::TypeId;
use std::collections::HashMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spotsne_core::codec::{decode, encode};
use spotsne_core::{Error, Result};

use crate::TaskContext;
use crate::bsp::{BspShard, EncodedShard};

/// A pure function from inputs and blobs to one blob and a small output. It may run on any worker, and more than once.
///
/// The task, its broadcast and its output are serialised with [`spotsne_core::codec`].
pub trait Task: Serialize + DeserializeOwned + 'static {
    /// Unique among all job kinds, such as `"fit.densify"`.
    const NAME: &'static str;

    /// Shared by all tasks of a stage, and sent to each worker once.
    type Broadcast: Serialize + DeserializeOwned;

    /// Goes to the plan and the journal. Bulk data belongs in the task's blob.
    type Output: Serialize + DeserializeOwned;

    /// Runs on the job's rayon pool, and must be deterministic.
    fn run_task(self, broadcast: Self::Broadcast, context: &TaskContext) -> Result<Self::Output>;
}

type RunTask = fn(&[u8], &[u8], &TaskContext) -> Result<Bytes>;
type CreateShard = fn() -> EncodedShard;

#[derive(Clone, Default)]
pub struct TaskRegistry {
    types: HashMap<&'static str, TypeId>,
    tasks: HashMap<&'static str, RunTask>,
    shards: HashMap<&'static str, CreateShard>,
}

impl TaskRegistry {
    /// Kinds that share a stage may each register its tasks. Panics if another type has the same name.
    pub fn add_task<T: Task>(&mut self) -> &mut Self {
        self.reserve_name::<T>(T::NAME);
        self.tasks.insert(T::NAME, |task, broadcast, context| {
            Ok(encode(&decode::<T>(task)?.run_task(decode(broadcast)?, context)?).into())
        });
        self
    }

    /// Panics if another type has the same name.
    pub fn add_shard<S: BspShard>(&mut self) -> &mut Self {
        self.reserve_name::<S>(S::NAME);
        self.shards.insert(S::NAME, || {
            let mut shard = S::default();
            Box::new(move |request, context| Ok(encode(&shard.handle_request(decode(request)?, context)?).into()))
        });
        self
    }

    /// Runs a serialised task, and returns its serialised output.
    pub fn run_task(&self, name: &str, task: &[u8], broadcast: &[u8], context: &TaskContext) -> Result<Bytes> {
        self.tasks.get(name).ok_or_else(|| report_unregistered(name))?(task, broadcast, context)
    }

    pub fn create_shard(&self, name: &str) -> Result<EncodedShard> {
        Ok(self.shards.get(name).ok_or_else(|| report_unregistered(name))?())
    }

    fn reserve_name<T: 'static>(&mut self, name: &'static str) {
        let owner = *self.types.entry(name).or_insert(TypeId::of::<T>());
        assert_eq!(owner, TypeId::of::<T>(), "two task types are named {name:?}");
    }
}

fn report_unregistered(name: &str) -> Error {
    Error::internal(format!("the task {name:?} is not registered on this worker"))
        .with_hint("run the same program as the coordinator and as every worker")
}
