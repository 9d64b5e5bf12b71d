//! Memory limits and usage on Linux.

use std::fs;
use std::path::Path;

use rlimit::{INFINITY, Resource};

/// Unlike `getrusage`, this excludes the memory that the parent process had before `exec`.
pub fn get_peak_memory() -> Option<u64> {
    read_status_field("VmHWM:")
}

/// The minimum of the cgroup's limit, `ulimit -d` and `ulimit -v`.
pub fn get_process_memory_limit() -> Option<u64> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup_limit = read_cgroup_limit(&cgroups, Path::new("/sys/fs/cgroup"));
    [cgroup_limit, Resource::DATA.get_soft().ok(), get_free_address_space()].into_iter().flatten().min()
}

/// The address space that `RLIMIT_AS` leaves, if it is set.
fn get_free_address_space() -> Option<u64> {
    let limit = Resource::AS.get_soft().ok().filter(|limit| *limit != INFINITY)?;
    // glibc reserves 64 MiB of address space for each new thread's arena, which would invalidate the result.
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointers, and locks the allocator while it sets the parameter.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    Some(limit.saturating_sub(read_status_field("VmSize:").unwrap_or(0)))
}

/// Reads a size from /proc/self/status, in bytes.
fn read_status_field(key: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/self/status").ok()?;
    Some(text.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The minimum memory limit of `cgroups`, in the format of /proc/self/cgroup, and of their ancestors. `sysinfo`
/// reports no limit if the process's own cgroup lacks the memory controller, even if an ancestor has a limit.
fn read_cgroup_limit(cgroups: &str, mount: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    cgroups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_limit_is_the_minimum_over_all_ancestors() {
        let mount = tempfile::tempdir().unwrap();
        let files = [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "5000\n"),
            ("memory.max", "9000\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ];
        for (name, text) in files {
            fs::create_dir_all(mount.path().join(name).parent().unwrap()).unwrap();
            fs::write(mount.path().join(name), text).unwrap();
        }
        assert_eq!(read_cgroup_limit("0::/job/step\n", mount.path()), Some(5000));
        // A container sees its own cgroup at the root of the mount, under the host's name for it.
        assert_eq!(read_cgroup_limit("5:cpu:/job\n4:memory:/docker/abc\n", mount.path()), Some(7000));
        assert_eq!(read_cgroup_limit("5:cpu:/job\n", mount.path()), None);
    }
}
