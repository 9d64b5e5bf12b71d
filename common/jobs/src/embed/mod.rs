//! The `embed` job: opt-SNE, from a table to its embedding.

mod optimiser;
mod options;
mod outputs;
mod plan;
mod report;
mod resource_model;
mod settings;
mod tasks;

use std::sync::Arc;

use spotsne_core::{Output, Result};
use spotsne_runtime::{FileBindings, JobKind, PlanContext, TaskRegistry};
use spotsne_tsne::schedule::Rules;

pub use self::options::{EmbedOptions, InitMethod, MethodOptions, Recipe};
pub use self::outputs::OutputOptions;
pub(crate) use self::outputs::bind_embedding_files;
pub use self::report::{ClusterReport, EmbedReport, GraphReport, InitReport, OptimiserReport};
pub use self::settings::{EmbedSettings, Initialiser};
use crate::stages::table;

/// The default name of the output that [`EmbedOptions::save_neighbours`] adds.
pub const NEIGHBOURS_OUTPUT: &str = "neighbours.npy";
/// The default name of the output that [`EmbedOptions::save_model`] adds.
pub const MODEL_OUTPUT: &str = "model.spotsne";

type ReplaceRules = dyn Fn(Box<dyn Rules>) -> Box<dyn Rules> + Send + Sync;

#[derive(Clone, Default)]
pub struct Embed {
    replace_rules: Option<Arc<ReplaceRules>>,
}

impl Embed {
    /// Uses custom rules for ending early exaggeration and for stopping. `replace_rules` receives the rules that the
    /// options select. Such a job runs only locally, and is never resumed.
    pub fn with_rules(replace_rules: impl Fn(Box<dyn Rules>) -> Box<dyn Rules> + Send + Sync + 'static) -> Self {
        Self { replace_rules: Some(Arc::new(replace_rules)) }
    }

    fn create_rules(&self, settings: &EmbedSettings) -> Box<dyn Rules> {
        match &self.replace_rules {
            Some(replace_rules) => replace_rules(settings.create_rules()),
            None => settings.create_rules(),
        }
    }
}

impl JobKind for Embed {
    const NAME: &str = "embed";
    type Options = EmbedOptions;
    type Report = EmbedReport;

    fn validate_options(options: &EmbedOptions) -> Result<()> {
        options.validate_ranges()
    }

    fn bind_files(options: &mut EmbedOptions, files: &mut FileBindings) -> Result<()> {
        options.bind_files(files)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        table::register_tasks(registry);
        tasks::register_tasks(registry);
        registry.add_shard::<optimiser::EmbeddingShard>();
    }

    async fn run_plan(&self, options: EmbedOptions, context: &PlanContext) -> Result<(Vec<Output>, EmbedReport)> {
        plan::run_plan(self, options, context).await
    }

    fn is_reproducible(&self) -> bool {
        self.replace_rules.is_none()
    }
}
