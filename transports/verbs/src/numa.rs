//! How far a card is from the calling thread's cores, as sysfs tells it.

use kernel_sim::transport::inventory::read_sysfs;
use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use std::path::Path;

const NODES: &str = "/sys/devices/system/node";

/// The NUMA node of the card in the sysfs `directory`. The firmware may name none.
pub fn node_of(directory: &Path) -> Option<usize> {
    read_sysfs(directory, "device/numa_node")?.parse().ok()
}

/// The logical CPUs of `node`.
pub fn cpus(node: usize) -> Vec<usize> {
    list(&format!("node{node}/cpulist"))
}

/// The distance from `node` to the nearest one on which this thread may run. Unknown is furthest.
pub fn distance(node: Option<usize>) -> u32 {
    let known = || {
        let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
        let is_ours = |node| (cpus(node).into_iter()).any(|cpu| allowed.is_set(cpu) == Ok(true));
        // The file has one number for each node that is online.
        let distances = read_sysfs(NODES.as_ref(), &format!("node{}/distance", node?))?;
        let ours =
            (list("online").into_iter().zip(distances.split(' '))).filter(|it| is_ours(it.0));
        ours.filter_map(|it| it.1.parse().ok()).min()
    };
    known().unwrap_or(u32::MAX)
}

/// Reads such as `0-3,8`.
fn list(file: &str) -> Vec<usize> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let text = read_sysfs(NODES.as_ref(), file).unwrap_or_default();
    text.split(',').filter_map(range).flatten().collect()
}
