//! Log lines, on standard error.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn initialise_logging(format: Format, is_service: bool) {
    let requested_level = std::env::var("SPOTSNE_LOG").ok().and_then(|level| level.parse().ok());
    let level = requested_level.unwrap_or(if is_service { Level::INFO } else { Level::ERROR });
    // The libraries below gRPC would log headers, and so the token.
    let filter = Targets::new().with_target("spotsne", level);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false).with_target(false);
    let layer = layer.log_internal_errors(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    // The host program may have installed a subscriber already.
    _ = tracing_subscriber::registry().with(layer).with(filter).try_init();
}
