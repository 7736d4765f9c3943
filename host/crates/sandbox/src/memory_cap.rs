//! How much memory the compiler may take.
//!
//! When a container exceeds its memory limit, the kernel may kill every process in it. So the host watches the
//! compiler, and ends it while there is still room. What counts is the memory that it has touched. A limit on its
//! address space would also count what its allocator and its threads have only reserved.

use std::{path::Path, time::Duration};

use rustix::process::{Resource, getrlimit};

/// The most memory, in bytes, that the compiler may take on any machine.
const MOST: u64 = 4 << 30;
/// A compiler that has taken less than this is never ended. A shortage at that point may only mean that the previous
/// compiler has not given its memory back yet.
const LEAST: u64 = 16 << 20;
const CHECK_EVERY: Duration = Duration::from_millis(10);
/// One part in this many of a container's limit, or of `MOST` if that is lower, must stay free. It is for what the
/// host or the compiler takes between two checks.
const RESERVE: u64 = 8;
/// Compiling takes about this many times the size of the module.
const GROWTH: u64 = 20;

/// The limit that the compiler has reached.
pub(super) enum Shortage {
    /// The most that it may take anywhere.
    OwnLimit,
    Container(Cgroup),
}

/// A cgroup that has a memory limit. Both numbers are bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cgroup {
    limit: u64,
    free: u64,
}

pub(super) fn own_limit() -> u64 {
    getrlimit(Resource::Data)
        .current
        .map_or(MOST, |limit| limit.min(MOST))
}

/// The memory limit of this process's container in bytes, if it has one.
pub fn container_limit() -> Option<u64> {
    own_cgroup().map(|it| it.limit)
}

fn own_cgroup() -> Option<Cgroup> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    tightest_cgroup(Path::new("/sys/fs/cgroup"), &membership)
}

/// Returns once the compiler with this process id must be ended.
pub(super) async fn shortage(compiler: u32) -> Shortage {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let status =
            std::fs::read_to_string(format!("/proc/{compiler}/status")).unwrap_or_default();
        let taken = number_after("RssAnon:", &status).unwrap_or(0) << 10;
        if taken > MOST {
            return Shortage::OwnLimit;
        }
        if taken < LEAST {
            continue;
        }
        if let Some(cgroup) = own_cgroup().filter(|it| it.free < it.limit.min(MOST) / RESERVE) {
            return Shortage::Container(cgroup);
        }
    }
}

impl Cgroup {
    /// Says that a module of this many bytes does not fit, and which limit it needs.
    pub fn advice(self, module: usize) -> String {
        let needed = module as u64 * GROWTH;
        let enough = (needed + needed / 2)
            .max(self.limit + 1)
            .next_power_of_two();
        format!(
            "the memory limit of {} MiB is too low to compile it, which takes about {} MiB beside the host's own; \
             raise the limit to {} MiB, with the chart's resources.limits.memory",
            self.limit >> 20,
            needed.div_ceil(1 << 20),
            enough >> 20,
        )
    }
}

fn number_after(name: &str, lines: &str) -> Option<u64> {
    let rest = lines.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// Of this process's cgroup and those above it, returns the one with the least free memory. `membership` is the
/// content of /proc/self/cgroup.
fn tightest_cgroup(mount: &Path, membership: &str) -> Option<Cgroup> {
    let tightest_in = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        // The first arm is cgroup v2 and the second is v1. File pages do not count as used, since
        // the kernel can drop them.
        let (mount, limit_file, used_field) = match controllers {
            "" => (mount.to_owned(), "memory.max", "anon "),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };

        let cgroup_at = |group: &Path| {
            let read = |name: &str| std::fs::read_to_string(mount.join(group).join(name)).ok();
            let limit: u64 = read(limit_file)?.trim().parse().ok()?;
            let used = number_after(used_field, &read("memory.stat")?)?;
            let free = limit.saturating_sub(used);
            Some(Cgroup { limit, free })
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(cgroup_at).min_by_key(|it| it.free)
    };
    membership
        .lines()
        .filter_map(tightest_in)
        .min_by_key(|it| it.free)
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
        let free_in_cgroup =
            |mount, membership| tightest_cgroup(mount, membership).map(|it| it.free);
        assert_eq!(free_in_cgroup(mount.path(), "0::/pod/host\n"), Some(1700));
        assert_eq!(
            free_in_cgroup(mount.path(), "5:cpu:/\n4:memory:/docker/abc\n"),
            Some(600)
        );
        assert_eq!(free_in_cgroup(mount.path(), "0::/\n"), None);
    }
}
