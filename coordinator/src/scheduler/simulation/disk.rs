//! The simulated store and journals, which survive a coordinator crash.

use std::collections::{BTreeMap, HashMap};

use spotsne_core::{BlobId, BlobRange, Error, JobId};
use spotsne_proto::{Record, record};

use crate::scheduler::StorageOperation;

#[derive(Default)]
pub struct SimulatedDisk {
    pub blobs: HashMap<(JobId, BlobId), Vec<u64>>,
    /// The records of each journal, and the length of its durable prefix.
    pub journals: BTreeMap<JobId, (Vec<Record>, usize)>,
}

impl SimulatedDisk {
    pub fn read_blob(&self, job: JobId, blob: BlobId) -> Result<Vec<u64>, Error> {
        self.blobs.get(&(job, blob)).cloned().ok_or_else(|| Error::corrupt(blob, "missing"))
    }

    pub fn write_blob(&mut self, job: JobId, blob: BlobId, values: Vec<u64>) -> BlobRange {
        let previous = self.blobs.insert((job, blob), values.clone());
        assert!(
            previous.is_none_or(|previous| previous == values),
            "blob {blob} was rewritten with different contents"
        );
        blob.range(0..values.len() as u64)
    }

    pub fn apply_operation(&mut self, job: JobId, operation: StorageOperation) {
        let (records, durable_count) = self.journals.get_mut(&job).unwrap();
        match operation {
            StorageOperation::Append(record) => {
                let is_duplicate = matches!(record.kind, Some(record::Kind::TaskDone(_)))
                    && records.iter().any(|previous| previous.kind == record.kind);
                assert!(!is_duplicate, "a task was counted twice");
                return records.push(record);
            }
            StorageOperation::Rewrite(new_records) => *records = new_records,
            StorageOperation::Delete(filter) => {
                self.blobs.retain(|&(owner, blob), _| owner != job || !filter.matches_blob(blob))
            }
            StorageOperation::Remove => unreachable!(),
        }
        *durable_count = records.len();
    }
}
