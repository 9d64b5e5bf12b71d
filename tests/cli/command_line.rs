//! Behaviour common to all commands.

use crate::support::{self, TestDirectory};

#[test]
fn completions_list_subcommands() {
    assert!(TestDirectory::new().run_expect_success("completions bash").stdout.contains("coordinator"));
}

#[test]
fn cluster_file_parse_error_reports_line_without_leaking_token() {
    let directory = TestDirectory::new();
    directory.write_file("cluster.toml", "address = 'a:1'\ntoken = hunter2hunter2\n");
    let message = directory.run_expect_failure("jobs list --cluster cluster.toml");
    assert!(
        message.contains("cluster.toml") && message.contains("line 2") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn error_hint_suggests_only_flags_of_current_command() {
    let directory = TestDirectory::new();
    directory.write_file("table.csv", format!("a,b\n{}1,x\n", "1.5,2.5\n".repeat(20)));
    directory.assert_error_contains("embed table.csv -o map.csv", "--drop-bad-rows");
    directory.assert_error_contains("optsne --data table.csv", "hint: correct the row, or remove it");
}

#[test]
fn unknown_simd_level_is_rejected_at_startup() {
    let message =
        support::run_expect_failure(TestDirectory::new().build_command("completions bash").env("SPOTSNE_SIMD", "avx3"));
    assert!(message.contains("SPOTSNE_SIMD") && message.contains("avx3"), "{message}");
}
