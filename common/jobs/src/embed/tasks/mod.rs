//! The tasks of `embed`. Its modules, in the order of their stages, are `partition`, `graph`, `layout` and `finish`.

mod blocks;
pub mod clusters;
mod finish;
mod graph;
mod layout;
pub mod model;
mod partition;
mod precomputed;

use spotsne_runtime::TaskRegistry;

pub use self::blocks::{AffinityList, Blocks, read_matrix};
pub use self::finish::{EvaluateKld, GatherRows};
pub use self::graph::{SearchBlock, SearchedBlock, SymmetriseBlock, TuneIndex};
pub use self::layout::{ComputeCoarseLayout, InterpolateBlock};
pub use self::partition::{BuildBlockIndex, FitPartitionModel, SampleRows, ShuffleRows, ShuffledRows};
pub use self::precomputed::{CalibrateEdges, ShuffleEdges};

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry
        .add_task::<SampleRows>()
        .add_task::<FitPartitionModel>()
        .add_task::<ShuffleRows>()
        .add_task::<BuildBlockIndex>()
        .add_task::<TuneIndex>()
        .add_task::<SearchBlock>()
        .add_task::<ShuffleEdges>()
        .add_task::<CalibrateEdges>()
        .add_task::<SymmetriseBlock>()
        .add_task::<ComputeCoarseLayout>()
        .add_task::<InterpolateBlock>()
        .add_task::<EvaluateKld>()
        .add_task::<GatherRows>();
    clusters::register_tasks(registry);
    model::register_tasks(registry);
}
