//! Encodes the sections of the model file.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::{Task, TaskContext, TaskRegistry};
use spotsne_simd::random::Random;
use spotsne_tsne::neighbours::partition_into_lists;

use super::blocks::{Blocks, read_matrix};
use super::partition::PartitionModel;
use crate::stages::table::{Preprocessing, StoredRows, read_rows};
use crate::transform::model_file::{ModelHeader, ModelPreamble, encode_list, encode_section};

/// The key of the random streams, like those of [`super::blocks`].
const MODEL_LIST_KEY: u64 = 17 << 40;

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry.add_task::<EncodeModelPreamble>().add_task::<EncodeModelLists>().add_task::<EncodeModelSection>();
}

#[derive(Serialize, Deserialize)]
pub struct EncodeModelPreamble {
    pub header: ModelHeader,
    pub preprocessing: Preprocessing,
    pub partition_model: BlobRange,
}

impl Task for EncodeModelPreamble {
    const NAME: &str = "embed.encode_model_preamble";
    type Broadcast = ();
    type Output = ();

    fn run_task(self, (): (), context: &TaskContext) -> Result<()> {
        let PartitionModel { preprocessor, .. } = context.read_value(self.partition_model)?;
        let preamble = ModelPreamble { header: self.header, preprocessing: self.preprocessing, preprocessor };
        context.append_bytes(&preamble.encode_sections()).map(drop)
    }
}

/// Writes a block's rows as inverted lists.
#[derive(Serialize, Deserialize)]
pub struct EncodeModelLists {
    pub block: usize,
    pub table_row_count: u64,
    pub seed: u64,
}

impl Task for EncodeModelLists {
    const NAME: &str = "embed.encode_model_lists";
    type Broadcast = Blocks;
    type Output = ();

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<()> {
        let rows = read_matrix(context, &blocks[self.block].values)?;
        let row_indices: Vec<u32> = context.read_array(blocks[self.block].input_row_indices)?;
        let random = Random::new(self.seed, MODEL_LIST_KEY + self.block as u64);
        let mut bytes = Vec::new();
        for list in partition_into_lists(&rows, self.table_row_count, random).iter().filter(|list| !list.is_empty()) {
            let members = list.iter().map(|&row| row as usize);
            let indices: Vec<u32> = members.clone().map(|row| row_indices[row]).collect();
            encode_list(&indices, &rows.select_rows(members), &mut bytes);
        }
        context.append_bytes(&bytes).map(drop)
    }
}

/// Writes `rows` as one section.
#[derive(Serialize, Deserialize)]
pub struct EncodeModelSection {
    pub tag: [u8; 4],
    pub rows: StoredRows,
}

impl Task for EncodeModelSection {
    const NAME: &str = "embed.encode_model_section";
    type Broadcast = ();
    type Output = ();

    fn run_task(self, (): (), context: &TaskContext) -> Result<()> {
        let mut bytes = Vec::new();
        encode_section(self.tag, bytemuck::cast_slice(&read_rows(context, &self.rows)?), &mut bytes);
        context.append_bytes(&bytes).map(drop)
    }
}
