//! How much memory the host can spare.
//!
//! Linux grants allocations that it cannot back, and kills the process when they are used, so it must be asked first.

use std::fs::read_to_string;
use std::path::Path;

/// The least of what the system has available and what this process's control groups and `ulimit -v` leave it.
pub fn available_bytes() -> usize {
    let system = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, limit, used) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", "anon"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
            _ => return None,
        };
        let left = |group: &Path| {
            let folder = Path::new(root).join(group);
            let limit: usize = read_to_string(folder.join(limit)).ok()?.trim().parse().ok()?;
            Some(limit.saturating_sub(field(&folder.join("memory.stat"), used).unwrap_or(0)))
        };
        Path::new(group).ancestors().filter_map(left).min()
    });
    limits.chain(system).chain(address_space_left()).min().unwrap_or(isize::MAX as usize)
}

fn address_space_left() -> Option<usize> {
    let limits = read_to_string("/proc/self/limits").ok()?;
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max address space"))?.split_whitespace().next()?;
    Some(limit.parse::<usize>().ok()?.saturating_sub(field(Path::new("/proc/self/status"), "VmSize:")? * 1024))
}

/// The number that follows `name` at the start of a line.
fn field(file: &Path, name: &str) -> Option<usize> {
    read_to_string(file).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}
