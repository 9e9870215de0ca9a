//! How much memory the host can still give.
#![forbid(unsafe_code)]

/// Where versions 2 and 1 of control groups state a container's limit.
const CONTAINER_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// The bytes that can be filled without swapping, or `usize::MAX` where the system does not tell.
///
/// Linux grants an allocation that it cannot back and kills the process later, so ask before a large one.
pub fn free_host_bytes() -> usize {
    let available = number_in("/proc/meminfo", "MemAvailable:").map(|kibibytes| kibibytes.saturating_mul(1024));
    CONTAINER_LIMITS.iter().filter_map(|path| number_in(path, "")).chain(available).min().unwrap_or(usize::MAX)
}

fn number_in(path: &str, after: &str) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.split_once(after)?.1.split_whitespace().next()?.parse().ok()
}
