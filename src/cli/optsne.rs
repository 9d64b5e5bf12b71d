//! `spotsne optsne`: the command line of the authors' `run_optsne.py`.

use std::path::PathBuf;

use spotsne_jobs::embed::{Embed, EmbedOptions, MethodOptions, Recipe};
use spotsne_jobs::stages::table::TableOptions;
use spotsne_runtime::{Job, resources};

use super::{JobFlags, Request};

#[derive(clap::Args)]
#[command(rename_all = "snake_case", allow_negative_numbers = true, infer_long_args = true)]
#[command(after_help = "Example:\n  spotsne optsne --optsne --data cells.csv --n_threads -1 --outfile map.csv")]
pub struct Args {
    /// A CSV of numbers; its first line is skipped
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// End exaggeration and stop by monitoring the KLD
    #[arg(long)]
    optsne: bool,
    /// -1 is all cores, -2 all but one
    #[arg(long, value_name = "N", default_value_t = 1)]
    n_threads: isize,
    /// The dimensions of the embedding, 1 to 3
    #[arg(long, value_name = "N", default_value_t = 2)]
    n_components: u32,
    /// -1 is rows / exaggeration with --optsne, and otherwise 200
    #[arg(long, value_name = "RATE", default_value_t = -1.0)]
    learning_rate: f64,
    /// Ignored with --optsne
    #[arg(long, value_name = "N", default_value_t = 250)]
    n_iter_early_exag: u32,
    /// With --optsne, an upper limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    n_iter: u32,
    /// The perplexity
    #[arg(long, value_name = "U", default_value_t = 30.0)]
    perp: f64,
    /// The opening angle of the Barnes-Hut tree; 0 is exact
    #[arg(long, default_value_t = 0.5)]
    theta: f64,
    /// The factor of early exaggeration
    #[arg(long, value_name = "FACTOR", default_value_t = 12.0)]
    early_exaggeration: f64,
    /// Stop once an iteration changes the KLD by less than one part in this many
    #[arg(long, value_name = "PARTS", default_value_t = 5000.0)]
    optsne_end: f64,
    /// Use only the first N rows; -1 is all
    #[arg(long, value_name = "N", default_value_t = -1)]
    n_obs: i64,
    /// The seed of the random initialisation
    #[arg(long, default_value_t = 42)]
    seed: i64,
    /// Initialise from this embedding, rather than at random
    #[arg(long, value_name = "FILE")]
    init: Option<PathBuf>,
    /// Print the KLD every N iterations; 0 prints nothing
    #[arg(long, value_name = "N", default_value_t = 25)]
    verbose: u32,
    /// The embedding: comma-separated, with no header
    #[arg(long, value_name = "FILE", default_value = "tsne_results.csv")]
    outfile: PathBuf,
    #[command(flatten)]
    flags: JobFlags,
}

impl Args {
    pub fn create_request(self) -> anyhow::Result<Request> {
        anyhow::ensure!(
            self.n_obs == -1 || self.n_obs > 0,
            "--n_obs must be positive, or -1 for all rows, got {}",
            self.n_obs
        );
        let table = TableOptions {
            inputs: vec![self.data.into()],
            skip_first_line: true,
            first_rows: self.n_obs.max(0) as u64,
            no_normalise: true,
            ..TableOptions::default()
        };
        let method = MethodOptions {
            theta: Some(self.theta),
            exaggeration: Some(self.early_exaggeration),
            learning_rate: (self.learning_rate != -1.0).then_some(self.learning_rate),
            iterations: Some(self.n_iter),
            exaggeration_iterations: (!self.optsne).then_some(self.n_iter_early_exag),
            optsne_end: Some(self.optsne_end),
            ..MethodOptions::default()
        };
        let options = EmbedOptions {
            output: self.outfile,
            dims: Some(self.n_components),
            perplexity: Some(self.perp),
            seed: self.seed as u64,
            init: self.init.map(Into::into),
            recipe: Recipe::Authors,
            bare: true,
            log_interval: self.verbose,
            table,
            method,
            ..EmbedOptions::default()
        };
        let thread_count = match self.n_threads {
            ..0 => resources::get_thread_limit().saturating_add_signed(self.n_threads + 1),
            count => count as usize,
        };
        let threads = self.flags.threads.or(Some(thread_count.max(1)));
        let flags = JobFlags { threads, quiet: self.flags.quiet || self.verbose == 0, ..self.flags };
        Ok(Request { job: Job::new(Embed::default(), options)?, flags })
    }
}
