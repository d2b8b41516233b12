//! Facts about this machine.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::utsname::uname;
use serde::{Deserialize, Serialize};

/// The machine that a rank ran on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// Its host name.
    pub name: String,
    /// The CPU's model, or only its architecture where the kernel names no model.
    pub cpu: String,
    /// The kernel's release.
    pub kernel: String,
    /// The size of one last-level cache, where the kernel tells it.
    pub cache_bytes: Option<u64>,
}

impl Host {
    /// Describes this machine.
    pub fn this() -> Host {
        let name = nix::unistd::gethostname().unwrap_or_default();
        let release = uname().map(|names| names.release().to_string_lossy().into_owned());
        Host {
            name: name.to_string_lossy().into_owned(),
            // PowerPC calls it "cpu".
            cpu: cpu_info(["model name", "cpu"]).unwrap_or(std::env::consts::ARCH.into()),
            kernel: release.unwrap_or_default(),
            cache_bytes: cache_bytes(),
        }
    }
}

/// The first field of `/proc/cpuinfo` that has one of these `names`.
pub fn cpu_info(names: [&str; 2]) -> Option<String> {
    let text = fs::read_to_string("/proc/cpuinfo").ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(name, _)| names.contains(&name.trim()))?;
    Some(value.trim().to_owned())
}

/// The size of the largest cache of the CPU that this thread is on.
pub fn cache_bytes() -> Option<u64> {
    let cpu = nix::sched::sched_getcpu().ok()?;
    let caches = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}/cache")).ok()?;
    let size = |cache: fs::DirEntry| {
        crate::cli::size(fs::read_to_string(cache.path().join("size")).ok()?.trim()).ok()
    };
    caches.flatten().filter_map(size).max()
}

/// How many more bytes this process can use without swapping or being killed: the minimum of what
/// the machine has available, what each enclosing cgroup allows, and the address-space limit.
pub fn available_memory() -> u64 {
    let machine = number_in(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroups = cgroup_room(Path::new("/sys/fs/cgroup"), &memberships);
    let address_space = getrlimit(Resource::RLIMIT_AS).ok();
    let address_space = address_space.map(|(soft, _)| soft as usize as u64);
    let limits = [machine, cgroups, address_space];
    limits
        .into_iter()
        .flatten()
        .fold(usize::MAX as u64, u64::min)
}

/// The room in one cgroup of either version; `None` if it has no limit on memory.
fn room_in(cgroup: &Path) -> Option<u64> {
    let number = |file: &str, prefix: &str| number_in(&cgroup.join(file), prefix);
    let limit = number("memory.max", "").or_else(|| number("memory.limit_in_bytes", ""))?;
    let usage = number("memory.current", "").or_else(|| number("memory.usage_in_bytes", ""))?;
    // Cached files count as used, but give way. In version 1 only the totals include descendants.
    let cached = ["inactive_file ", "active_file "].map(|name| {
        let total = number("memory.stat", &format!("total_{name}"));
        total.or_else(|| number("memory.stat", name)).unwrap_or(0)
    });
    Some(limit.saturating_sub(usage.saturating_sub(cached.iter().sum())))
}

/// The smallest room in any cgroup that encloses those of `memberships`, as `/proc/self/cgroup` lists them.
fn cgroup_room(mount: &Path, memberships: &str) -> Option<u64> {
    let room = |line: &str| {
        // Version 1 has a directory for each controller. Version 2 names none.
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, enclosing) = (mount.join(controller), Path::new(path).ancestors());
        enclosing.filter_map(|up| room_in(&root.join(up))).min()
    };
    memberships.lines().filter_map(room).min()
}

/// The number that follows `prefix` at the start of a line of `file`.
fn number_in(file: &Path, prefix: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(prefix))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_enclosing_cgroup_decides_and_cached_files_give_way() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "active_file 50\ninactive_file 100\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.current", "10\n"),
            ("memory/old/memory.limit_in_bytes", "300\n"),
            ("memory/old/memory.usage_in_bytes", "100\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let room = |memberships| cgroup_room(mount.path(), memberships);
        assert_eq!(room("0::/job/task\n"), Some(450));
        assert_eq!(room("5:cpu:/job\n4:memory:/old\n0::/\n"), Some(200));
        assert_eq!(room("0::/\n"), None);
    }
}
