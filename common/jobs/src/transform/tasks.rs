//! The tasks that load a model and apply it to rows.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::{Task, TaskContext};
use spotsne_tsne::rows::{RowMatrix, even_parts};
use spotsne_tsne::transform::{Calibration, TransformedRows};

use super::model_file::{Model, ModelHeader, read_model};
use crate::stages::table::{Preprocessing, StoredRows, read_rows};

/// The rows that are searched together.
const MAX_BATCH_ROWS: usize = 2048;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The batches that a task processes concurrently. With their candidates and probes, they fit in [`BATCH_MEMORY`].
const BATCHES_PER_GROUP: usize = 4;
pub const BATCH_MEMORY: u64 = 64 << 20;

/// Concurrent tasks share one model. The reference is weak, because only running tasks have memory reserved for it.
fn load_model(context: &TaskContext, input_index: usize) -> Result<Arc<Model>> {
    let slot = context.get_or_load(|| Ok(Mutex::new(Weak::<Model>::new())))?;
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(model) = slot.upgrade() {
        return Ok(model);
    }
    let model = Arc::new(read_model(&*context.open_input(input_index)?)?);
    *slot = Arc::downgrade(&model);
    Ok(model)
}

/// Validates the model, and returns what the plan needs of it.
#[derive(Serialize, Deserialize)]
pub struct CalibrateModel {
    pub model_input: usize,
}

impl Task for CalibrateModel {
    const NAME: &str = "transform.calibrate_model";
    type Broadcast = ();
    type Output = (ModelHeader, Preprocessing, Calibration);

    fn run_task(self, (): (), context: &TaskContext) -> Result<Self::Output> {
        let model = load_model(context, self.model_input)?;
        Ok((model.preamble.header, model.preamble.preprocessing.clone(), model.reference.calibrate_scales()))
    }
}

/// Writes the fields of the [`TransformedRows`] of a range of the table.
#[derive(Serialize, Deserialize)]
pub struct TransformRows {
    pub model_input: usize,
    pub calibration: Calibration,
    pub rows: StoredRows,
}

#[derive(Serialize, Deserialize)]
pub struct StoredResults {
    pub positions: BlobRange,
    pub clusters: BlobRange,
    pub novelties: BlobRange,
}

impl Task for TransformRows {
    const NAME: &str = "transform.transform_rows";
    type Broadcast = ();
    type Output = StoredResults;

    fn run_task(self, (): (), context: &TaskContext) -> Result<StoredResults> {
        let model = load_model(context, self.model_input)?;
        let batch_row_count = (MAX_BATCH_BYTES / self.rows.row_bytes() as usize).clamp(1, MAX_BATCH_ROWS);
        let batches: Vec<_> = even_parts(0..self.rows.row_count() as usize, batch_row_count).collect();
        let transform_batch = |batch: &std::ops::Range<usize>| {
            let values = read_rows(context, &self.rows.slice(batch.start as u64..batch.end as u64))?;
            let rows = model.preamble.preprocessor.transform_rows(RowMatrix::new(values, self.rows.width as usize));
            Ok(model.reference.transform_rows(&rows, self.calibration))
        };
        let mut results = TransformedRows::default();
        for group in batches.chunks(BATCHES_PER_GROUP) {
            for batch in group.par_iter().map(transform_batch).collect::<Result<Vec<_>>>()? {
                results.positions.extend(batch.positions);
                results.clusters.extend(batch.clusters);
                results.novelties.extend(batch.novelties);
            }
        }
        Ok(StoredResults {
            positions: context.append_array(&results.positions)?,
            clusters: context.append_array(&results.clusters)?,
            novelties: context.append_array(&results.novelties)?,
        })
    }
}
