//! Compares each stage with a slow, plain reference in f64.

mod descent;
mod graph;
mod pipeline;
mod reference;
mod schedule;
