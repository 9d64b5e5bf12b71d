//! File systems, Slurm and S3. These tests also run on Windows and macOS.

mod inputs;
mod mock_s3;
mod resources;
mod s3;
