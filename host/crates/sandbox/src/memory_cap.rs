//! How much memory the compiler may take.
//!
//! When a container exceeds its memory limit, the kernel may kill every process in it. So the
//! compiler gets a lower limit of its own, which leaves room for the host and makes it fail alone.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

const MOST: u64 = 4 << 30;

/// Returns the compiler's memory limit in bytes.
pub(super) fn for_compiler() -> u64 {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // A quarter is left for the host to grow, and to take the compiled code.
    let in_container =
        free_in_cgroup(Path::new("/sys/fs/cgroup"), &membership).map(|free| free / 4 * 3);
    [in_container, getrlimit(Resource::Data).current]
        .into_iter()
        .flatten()
        .fold(MOST, u64::min)
}

/// Returns the least memory that is free in this process's cgroup or any above it. `membership` is
/// the content of /proc/self/cgroup.
fn free_in_cgroup(mount: &Path, membership: &str) -> Option<u64> {
    let free_in = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        // The first arm is cgroup v2 and the second is v1. File pages do not count as used, since
        // the kernel can drop them.
        let (mount, limit_file, used_field) = match controllers {
            "" => (mount.to_owned(), "memory.max", "anon "),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };

        let free_at = |group: &Path| {
            let read = |name: &str| std::fs::read_to_string(mount.join(group).join(name)).ok();
            let limit: u64 = read(limit_file)?.trim().parse().ok()?;
            let used: u64 = read("memory.stat")?
                .lines()
                .find_map(|line| line.strip_prefix(used_field))?
                .parse()
                .ok()?;
            Some(limit.saturating_sub(used))
        };

        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .filter_map(free_at)
            .min()
    };
    membership.lines().filter_map(free_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, content) in [
            ("pod/host/memory.max", "max\n"),
            ("pod/memory.max", "2000\n"),
            ("pod/memory.stat", "anon 300\nfile 900\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.stat", "rss 1\ntotal_rss 400\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        assert_eq!(free_in_cgroup(mount.path(), "0::/pod/host\n"), Some(1700));
        assert_eq!(
            free_in_cgroup(mount.path(), "5:cpu:/\n4:memory:/docker/abc\n"),
            Some(600)
        );
        assert_eq!(free_in_cgroup(mount.path(), "0::/\n"), None);
    }
}
