//! The memory limit of a Linux control group. Exceeding it fails no allocation: the kernel kills the process later.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// cgroup v1 reports a value near `i64::MAX` if there is no limit.
const MAX_LIMIT: u64 = 1 << 62;

/// The file names of one version of the memory controller.
struct Controller {
    /// Its mount point, relative to `/sys/fs/cgroup`.
    mount_point: &'static str,
    limit_file: &'static str,
    usage_file: &'static str,
    /// The keys of `memory.stat` that count page cache, which the kernel reclaims before it kills a process.
    cache_keys: [&'static str; 2],
}

static VERSION_1: Controller = Controller {
    mount_point: "memory",
    limit_file: "memory.limit_in_bytes",
    usage_file: "memory.usage_in_bytes",
    cache_keys: ["total_active_file", "total_inactive_file"],
};

static VERSION_2: Controller = Controller {
    mount_point: "",
    limit_file: "memory.max",
    usage_file: "memory.current",
    cache_keys: ["active_file", "inactive_file"],
};

struct Cgroup {
    directory: PathBuf,
    controller: &'static Controller,
}

impl Cgroup {
    fn read_number(&self, file: &str) -> Option<u64> {
        fs::read_to_string(self.directory.join(file)).ok()?.trim().parse().ok()
    }

    fn read_limit(&self) -> Option<u64> {
        self.read_number(self.controller.limit_file).filter(|&limit| limit < MAX_LIMIT)
    }

    fn read_cache_size(&self) -> u64 {
        let statistics = fs::read_to_string(self.directory.join("memory.stat")).unwrap_or_default();
        let entries = statistics.lines().filter_map(|line| line.split_once(' '));
        let cache_entries = entries.filter(|(key, _)| self.controller.cache_keys.contains(key));
        cache_entries.filter_map(|(_, size)| size.parse::<u64>().ok()).sum()
    }

    fn read_available_bytes(&self) -> Option<u64> {
        let usage = self.read_number(self.controller.usage_file).unwrap_or(0);
        Some(self.read_limit()?.saturating_sub(usage.saturating_sub(self.read_cache_size())))
    }
}

/// The cgroups that limit a process's memory.
struct MemoryLimits(Vec<Cgroup>);

impl MemoryLimits {
    /// `membership` is the content of `/proc/self/cgroup`, and `root` is the directory of the cgroup mounts.
    fn new(membership: &str, root: &Path) -> Self {
        let mut cgroups = Vec::new();
        for line in membership.lines() {
            let (controller, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                ["0", "", path] => (&VERSION_2, path),
                [_, names, path] if names.split(',').any(|name| name == "memory") => (&VERSION_1, path),
                _ => continue,
            };
            // The limits of ancestors apply too. A container mounts its own cgroup as the root.
            for ancestor in Path::new(path.trim_start_matches('/')).ancestors() {
                cgroups.push(Cgroup { directory: root.join(controller.mount_point).join(ancestor), controller });
            }
        }
        cgroups.retain(|cgroup| cgroup.read_limit().is_some());
        Self(cgroups)
    }

    fn read_available_bytes(&self) -> Option<u64> {
        self.0.iter().filter_map(Cgroup::read_available_bytes).min()
    }
}

/// The bytes that this process can still use before it exceeds a cgroup limit, or `None` if it has no limit.
pub fn read_available_bytes() -> Option<u64> {
    // Cached, so that a process without a limit reads no file during a run.
    static LIMITS: LazyLock<MemoryLimits> = LazyLock::new(|| {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        MemoryLimits::new(&membership, Path::new("/sys/fs/cgroup"))
    });
    LIMITS.read_available_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_mock_hierarchy(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        MemoryLimits::new(membership, root.path()).read_available_bytes()
    }

    #[test]
    fn cgroup_v2_uses_tightest_ancestor_and_excludes_page_cache() {
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "anon 400\nfile 500\nactive_file 100\ninactive_file 200\n"),
            ("pod/job/memory.max", "5000\n"),
            ("pod/job/memory.current", "100\n"),
            ("pod/job/task/memory.max", "max\n"),
        ];
        assert_eq!(read_mock_hierarchy("0::/pod/job/task\n", &files), Some(400));
    }

    #[test]
    fn cgroup_v1_finds_limit_at_container_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "700\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n"),
        ];
        assert_eq!(read_mock_hierarchy("5:cpu:/other\n4:memory:/docker/abc\n0::/\n", &files), Some(350));
    }

    #[test]
    fn cgroup_without_limit_returns_none() {
        let files = [("memory/memory.limit_in_bytes", "9223372036854771712\n"), ("memory.max", "max\n")];
        assert_eq!(read_mock_hierarchy("4:memory:/\n0::/\n", &files), None);
        assert_eq!(read_mock_hierarchy("", &[]), None);
    }
}
