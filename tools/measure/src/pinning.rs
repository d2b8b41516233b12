//! Keeps the ranks of a node on different cores, and near their card.

use std::collections::BTreeMap;
use std::{fs, io};

use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Where a rank runs, and who decided it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Pinning {
    /// We pinned it.
    #[display("pinned to cpu {cpu}")]
    Pinned {
        /// The logical CPU.
        cpu: usize,
    },
    /// It started on a single core, by the launcher's choice or for want of others.
    #[display("already bound to cpu {}", cpus.iter().format(","))]
    Bound {
        /// That core's logical CPUs.
        cpus: Vec<usize>,
    },
    /// It moves among several cores, because they are fewer than the ranks or pinning was denied.
    #[display("not pinned")]
    Unpinned {
        /// The logical CPUs that it may use; empty if the kernel would not tell.
        cpus: Vec<usize>,
    },
}

impl Pinning {
    /// This thread, left on whichever CPUs it may use.
    pub fn unpinned() -> Self {
        let cpus = allowed_cores().unwrap_or_default().concat();
        Self::Unpinned { cpus }
    }

    /// The logical CPUs that the rank may use.
    pub fn cpus(&self) -> &[usize] {
        match self {
            Self::Pinned { cpu } => std::slice::from_ref(cpu),
            Self::Bound { cpus } | Self::Unpinned { cpus } => cpus,
        }
    }
}

/// Pins the calling thread as number `index` of the `ranks` on this node, within its allowed CPUs.
///
/// Threads and processes started afterwards inherit the pin, so start other ranks first.
pub fn pin(index: usize, ranks: usize) -> Pinning {
    match choose(&allowed_cores().unwrap_or_default(), index, ranks) {
        Pinning::Pinned { cpu } if restrict_to(&[cpu]).is_err() => Pinning::unpinned(),
        choice => choice,
    }
}

/// Gives this thread back the CPUs that it has now, when the result is dropped.
#[must_use]
pub fn restorer() -> impl Drop {
    // If they are no longer allowed, the thread stays where it is.
    let restore =
        |cpus: nix::Result<_>| _ = cpus.and_then(|it| sched_setaffinity(THIS_THREAD, &it));
    scopeguard::guard(sched_getaffinity(THIS_THREAD), restore)
}

/// Keeps this thread to those of its CPUs that are `near`, if they have a core for each of the
/// `ranks` on this node. Memory that it touches first then lies there too.
pub fn keep_near(near: &[usize], ranks: usize) {
    if near.is_empty() {
        return;
    }
    let mut cores = allowed_cores().unwrap_or_default();
    cores.retain_mut(|core| {
        core.retain(|cpu| near.contains(cpu));
        !core.is_empty()
    });
    if cores.len() >= ranks {
        // A refusal leaves this thread where it was.
        let _ = restrict_to(&cores.concat());
    }
}

/// Keeps this thread to the even or the odd `half` of its cores, or of its one core's hardware
/// threads. The kernel likes to wake a socket's reader on the writer's CPU, where each would spin in
/// the other's way.
pub fn keep_to_half(half: usize) -> Pinning {
    let mut cores = allowed_cores().unwrap_or_default();
    if let [threads] = &cores[..] {
        cores = threads.iter().map(|&cpu| vec![cpu]).collect();
    }
    let ours = cores.into_iter().skip(half).step_by(2).flatten();
    // An empty set is refused like any other failure, which leaves this thread where it was.
    let _ = restrict_to(&Vec::from_iter(ours));
    Pinning::unpinned()
}

fn restrict_to(cpus: &[usize]) -> nix::Result<()> {
    sched_setaffinity(THIS_THREAD, &cpu_set(cpus)?)
}

/// Every core gets a rank before any core's second hardware thread does.
fn choose(cores: &[Vec<usize>], index: usize, ranks: usize) -> Pinning {
    let cpus = cores.concat();
    if cores.len() == 1 {
        return Pinning::Bound { cpus };
    }
    let nth_threads = |n: usize| cores.iter().filter_map(move |core| core.get(n));
    match (0..cpus.len()).flat_map(nth_threads).nth(index) {
        Some(&cpu) if ranks <= cpus.len() => Pinning::Pinned { cpu },
        _ => Pinning::Unpinned { cpus },
    }
}

/// The logical CPUs that this thread may use, grouped by physical core. A socket's cores come
/// together, though many machines number their CPUs from each socket in turn.
pub fn allowed_cores() -> io::Result<Vec<Vec<usize>>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let socket = first_number(cpu, "physical_package_id");
        let core = first_number(cpu, "thread_siblings_list").unwrap_or(cpu);
        cores.entry((socket, core)).or_default().push(cpu);
    }
    Ok(cores.into_values().collect())
}

/// `cpus` in the form that the kernel takes.
pub fn cpu_set(cpus: &[usize]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(set)
}

fn first_number(cpu: usize, file: &str) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
    let list = fs::read_to_string(path).ok()?;
    list.trim().split([',', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_fill_before_their_second_threads() {
        let cores = [vec![0, 1], vec![2, 3], vec![6]];
        for (index, cpu) in [0, 2, 6, 1, 3].into_iter().enumerate() {
            assert_eq!(choose(&cores, index, 5), Pinning::Pinned { cpu });
        }
    }

    #[test]
    fn a_bound_rank_and_an_oversubscribed_node_are_left_alone() {
        let cpus = vec![4, 5];
        let bound = choose(&[vec![4, 5]], 1, 2);
        assert_eq!(bound, Pinning::Bound { cpus: cpus.clone() });
        let oversubscribed = choose(&[vec![4], vec![5]], 0, 3);
        assert_eq!(oversubscribed, Pinning::Unpinned { cpus });
    }

    #[test]
    fn a_thread_keeps_near_only_if_every_rank_has_a_core_there_and_then_moves_back() {
        let all = allowed_cores().unwrap();
        let last = &all[all.len() - 1..];
        keep_near(&last[0], 2);
        keep_near(&[usize::MAX], 1);
        assert_eq!(allowed_cores().unwrap(), all);
        let restorer = restorer();
        keep_near(&last[0], 1);
        assert_eq!(allowed_cores().unwrap(), last);
        drop(restorer);
        assert_eq!(allowed_cores().unwrap(), all);
    }

    #[test]
    fn the_kernel_agrees_with_the_report() {
        let reported = pin(1, 2);
        assert_eq!(allowed_cores().unwrap(), [reported.cpus()]);
    }
}
