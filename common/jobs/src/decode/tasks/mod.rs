//! The tasks of a `decode` job, up to its candidate spots.

mod calibrate;
mod context;
mod explain;
mod strip;
mod validate;

use spotsne_runtime::TaskRegistry;

pub use self::calibrate::{EstimateQuantity, Quantity, SamplePatches};
pub use self::context::DecodeContext;
pub use self::explain::ExplainSpot;
pub use self::strip::DecodeTask;
pub use self::validate::ValidateExperiment;

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry
        .add_task::<ValidateExperiment>()
        .add_task::<SamplePatches>()
        .add_task::<EstimateQuantity>()
        .add_task::<DecodeTask>()
        .add_task::<ExplainSpot>();
}
