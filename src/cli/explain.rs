//! `spotsne explain`: a decode job whose only output is the plot of one spot.

use std::path::PathBuf;

use spotsne_jobs::decode::{CandidateOptions, Decode, DecodeOptions, Position, RegistrationOptions};
use spotsne_jobs::stages::omp::OmpOptions;
use spotsne_runtime::Job;

use super::{JobFlags, Request};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne explain experiment.toml --at 120.5,340.2 -o spot.png")]
pub struct Args {
    /// The experiment.toml; give the same decoding flags as to `spotsne decode`
    experiment: PathBuf,
    /// The spot's position, as in spots.csv
    #[arg(long, value_name = "Y,X[,Z]", value_parser = parse_position, allow_hyphen_values = true)]
    at: Position,
    /// The plot, a .png
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    registration: RegistrationOptions,
    #[command(flatten)]
    candidates: CandidateOptions,
    #[command(flatten)]
    omp: OmpOptions,
    #[command(flatten)]
    flags: JobFlags,
}

impl Args {
    pub fn create_request(self) -> anyhow::Result<Request> {
        let Self { experiment, at, output, registration, candidates, omp, flags } = self;
        let options = DecodeOptions {
            experiment: experiment.into(),
            output,
            explain: Some(at),
            registration,
            candidates,
            omp,
            ..DecodeOptions::default()
        };
        Ok(Request { job: Job::new(Decode, options)?, flags })
    }
}

fn parse_position(text: &str) -> Result<Position, &'static str> {
    match text.split(',').map(|number| number.trim().parse()).collect::<Result<Vec<f64>, _>>().as_deref() {
        Ok(&[y, x]) => Ok(Position { y, x, z: None }),
        Ok(&[y, x, z]) => Ok(Position { y, x, z: Some(z) }),
        _ => Err("expected y and x, such as 120.5,340.2, and z for a stack"),
    }
}
