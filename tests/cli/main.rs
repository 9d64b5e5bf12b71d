//! End-to-end tests of spotsne. They form one binary, with a module per subject, to minimise link time.

mod access;
mod cells;
mod cluster_jobs;
mod command_line;
mod custom_job;
mod data_safety;
mod decoding;
mod demo;
mod embedding;
mod faults;
mod grpc_options;
mod images;
mod local_runs;
mod pins;
mod platform;
mod plots;
mod scheduling;
mod stored_state;
mod support;
mod tables;
