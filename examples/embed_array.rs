//! Embeds an array in memory, with a custom rule for stopping: `cargo run --release --example embed_array`.

use std::ops::ControlFlow;

use spotsne::jobs::embed::{Embed, EmbedOptions};
use spotsne::jobs::stages::table::TableOptions;
use spotsne::{Destination, Job, MemoryInputs, RunOptions};
use spotsne_core::BytesSource;
use spotsne_formats::npy;
use spotsne_simd::random::Random;
use spotsne_tsne::schedule::{Rules, Trace};

const ROW_COUNT: u64 = 900;
const COLUMN_COUNT: u64 = 3;

/// Follows opt-SNE's rules, but also stops once the KLD after early exaggeration is below a target.
struct StopAtKld {
    default_rules: Box<dyn Rules>,
    target_kld: f64,
}

impl Rules for StopAtKld {
    fn reads(&self, iteration: u32, trace: &Trace) -> bool {
        self.default_rules.reads(iteration, trace)
    }

    fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String> {
        if trace.switch.is_some() && trace.readings.last().is_some_and(|reading| reading.kld < self.target_kld) {
            return Some(format!("the KLD fell below {}", self.target_kld));
        }
        self.default_rules.ends_phase(iteration, trace)
    }
}

/// Three Gaussian clusters, as a `.npy` file.
fn generate_table() -> Vec<u8> {
    let mut random = Random::new(1, 0);
    let offsets =
        (0..ROW_COUNT).flat_map(|row| (0..COLUMN_COUNT).map(move |column| f64::from(row % 3 == column) * 10.0));
    let values: Vec<f32> = offsets.map(|offset| (offset + random.normal()) as f32).collect();
    npy::encode_array(&[ROW_COUNT, COLUMN_COUNT], &values)
}

fn main() -> spotsne::Result<()> {
    let kind = Embed::with_rules(|default_rules| Box::new(StopAtKld { default_rules, target_kld: 0.8 }));
    let options = EmbedOptions {
        table: TableOptions { inputs: vec!["table.npy".into()], ..TableOptions::default() },
        output: "embedding.npy".into(),
        perplexity: Some(20.0),
        ..EmbedOptions::default()
    };
    let inputs = MemoryInputs::from([("table.npy".into(), generate_table().into())]);
    let job = Job { destination: Destination::Memory, ..Job::with_memory_inputs(kind, options, inputs)? };
    let result = spotsne::run(&job, &RunOptions::default(), |_status| ControlFlow::Continue(()))?;

    let embedding =
        npy::read_array::<f32>(&BytesSource::new("embedding.npy", result.outputs["embedding.npy"].clone()))?;
    let report = result.parse_report::<Embed>()?.optimiser;
    println!(
        "shape {:?} after {} iterations, because {}",
        embedding.shape(),
        report.iterations,
        report.stopped_because
    );
    Ok(())
}
