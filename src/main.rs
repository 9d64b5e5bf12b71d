//! The `spotsne` command.

#[global_allocator]
static ALLOCATOR: spotsne::HugePages = spotsne::HugePages;

fn main() -> std::process::ExitCode {
    spotsne::cli::main(&spotsne::jobs::create_registry(), std::env::args_os()).into()
}
