//! The examination of one node.

use crate::ports::Port;
use itertools::Itertools;
use kernel_sim::job::{Job, JobError};
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{Inventory, Pcie, read_sysfs};
use kernel_sim::{clock, host};
use measure::network::control_transport;
use measure::pinning;
use measure::units;
use measure::words::count;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, geteuid};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::IoSliceMut;
use std::path::Path;
use transports::Row;

/// With less locked memory than this, a card's usual queues and buffers do not fit.
const MIN_LOCKED_BYTES: u64 = 64 << 20;
/// A clock that is read without a system call takes some tens of nanoseconds.
const SLOW_CLOCK_NS: u64 = 250;
/// From this release on, Linux lets a server give a client device memory and find it again.
const WINDOW_KERNEL: [u32; 2] = [6, 11];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Level {
    Ok,
    /// Something will be slow, or a part of devmpi is not to be had.
    Warn,
    /// Jobs will not start.
    Fail,
    /// These nodes differ from the rest.
    Mismatch,
}

/// One line of the report. Unless all is well, it ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub topic: String,
    pub text: String,
}

impl Level {
    pub fn of(self, topic: &str, text: impl Into<String>) -> Finding {
        let (level, topic, text) = (self, topic.into(), text.into());
        Finding { level, topic, text }
    }
}

pub fn examine(
    network: &Options,
    inventories: &[(&Row, Inventory)],
    job: &Result<Option<Job>, JobError>,
) -> Vec<Finding> {
    let (mut findings, mut has_card) = (Vec::new(), false);
    for (row, inventory) in inventories {
        findings.extend(transport(network, row, inventory));
        findings.extend(inventory.ports.iter().flat_map(port));
        has_card |= row.adapter.is_some() && !inventory.ports.is_empty();
    }
    let is_in_job = matches!(job, Ok(Some(_)));
    findings.extend([
        locked_memory(has_card),
        fuse(),
        cross_memory(),
        cores(is_in_job),
        clock(),
        launcher(job),
    ]);
    findings
}

/// Whether the transport can be used at all.
fn transport(network: &Options, row: &Row, inventory: &Inventory) -> Option<Finding> {
    let is_expected = inventory.is_expected || network.transport.as_deref() == Some(row.name);
    let level = if is_expected {
        Level::Fail
    } else {
        Level::Warn
    };
    let (is_card, fallback) = (row.adapter.is_some(), control_transport(false));
    let Some(why) = &inventory.problem else {
        let usable = inventory.ports.iter().filter(|it| it.problem.is_none());
        let ports = count(inventory.ports.len(), "port");
        let text = format!("{} of {ports} can be used", usable.count());
        return is_card.then(|| Level::Ok.of("cards", text));
    };
    let text = match (is_card, is_expected) {
        (true, false) => format!(
            "none: nodes will talk over {fallback}; give sweep and the perftest tools \
             --transport {fallback}, or load the card's driver"
        ),
        (true, true) => format!(
            "no port can be used: {why}; jobs between nodes will not start without --transport \
             {fallback}"
        ),
        _ if row.name == fallback => format!(
            "{why}, so ranks cannot connect across nodes, even with a card: bring one up with an \
             address, or choose another --interface"
        ),
        _ => format!("{why}, so {} cannot be used", row.name),
    };
    Some(level.of(if is_card { "cards" } else { "port" }, text))
}

fn port(port: &Port) -> Vec<Finding> {
    let name = &port.name;
    let facts = [
        port.is_emulated.then(|| "emulated in software".into()),
        port.rate.map(units::bit_rate),
        port.mtu.map(|mtu| format!("MTU {mtu}")),
    ];
    let addresses = port.addresses.iter().map(ToString::to_string);
    let identity = port.identity.facts().into_iter();
    let identity = identity.map(|(name, value)| format!("{name} {value}"));
    let facts = facts
        .into_iter()
        .flatten()
        .chain(addresses)
        .chain(identity)
        .join(", ");
    let mut findings = vec![match &port.problem {
        Some(problem) => Level::Warn.of("port", format!("{name}: {problem}")),
        None => Level::Ok.of("port", format!("{name}: {facts}")),
    }];
    if let Some(Pcie { now, best }) = port.identity.pcie.filter(|it| it.is_degraded()) {
        let remedy = "reseat the card, or move it to a slot that matches";
        let text = format!("{name} has {now} and could have {best}: {remedy}");
        findings.push(Level::Warn.of("PCIe", text));
    }
    let gid = |(kind, gid): &(_, std::net::Ipv6Addr)| {
        Level::Ok.of("GID", format!("{name}: {kind}, {}", gid.to_canonical()))
    };
    findings.extend(port.gids.iter().map(gid));
    findings
}

fn locked_memory(has_card: bool) -> Finding {
    let topic = "locked memory";
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
    let amount = format!("{} KiB", limit >> 10);
    let (level, effect) = match limit {
        RLIM_INFINITY => return Level::Ok.of(topic, "unlimited"),
        _ if !has_card => return Level::Ok.of(topic, format!("{amount}; only a card needs more")),
        _ if may_lock_any(Path::new("/proc/self")) => {
            return Level::Ok.of(topic, "unlimited, by CAP_IPC_LOCK");
        }
        _ if limit < MIN_LOCKED_BYTES as _ => (Level::Fail, "too little for a card's buffers"),
        _ => (Level::Warn, "beyond which large messages are copied"),
    };
    let remedy = "set `ulimit -l unlimited`, also for the daemon that starts the job";
    level.of(topic, format!("{amount}, {effect}: {remedy}"))
}

/// The kernel waives the limit for a process that has this capability, but not for one that has it
/// only in a user namespace, as in a rootless container.
fn may_lock_any(process: &Path) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = read_sysfs(process, "status").unwrap_or_default();
    let has_all_users = read_sysfs(process, "uid_map").is_none_or(|it| it.ends_with("4294967295"));
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask.and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
    has_all_users && mask.is_some_and(|mask| mask & CAP_IPC_LOCK != 0)
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

fn fuse() -> Finding {
    let release = measure::host::Host::this().kernel;
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|it| it.parse().ok()));
    let is_root = geteuid().is_root();
    let problem = match File::options().read(true).write(true).open("/dev/fuse") {
        Err(error) => format!(
            "cannot open /dev/fuse ({}), so devmpi exec and serve will fail: load the fuse \
             module, and let this user or container have the device",
            error.kind()
        ),
        Ok(_) if !is_root && !is_on_path("fusermount3") => {
            "without fusermount3 devmpi serve will fail: install fuse3".into()
        }
        Ok(_) if !is_root || version < WINDOW_KERNEL.into() => format!(
            "/dev/mpi can be mounted, but with ordinary buffers only, which are slower: for \
             device memory serve it as root on Linux {}.{} or later",
            WINDOW_KERNEL[0], WINDOW_KERNEL[1]
        ),
        Ok(_) => return Level::Ok.of("FUSE", "/dev/mpi can be mounted, with device memory"),
    };
    Level::Warn.of("FUSE", problem)
}

/// Reading ourselves shows whether the call is there at all. Yama decides about other processes.
fn cross_memory() -> Finding {
    let topic = "cross-memory";
    let (source, mut sink) = ([1u8], [0u8]);
    let (base, len) = (source.as_ptr().expose_provenance(), source.len());
    let into = &mut [IoSliceMut::new(&mut sink)];
    let effect = "a large message also waits while its sender computes";
    match process_vm_readv(Pid::this(), into, &[RemoteIoVec { base, len }]) {
        Err(errno) => Level::Warn.of(
            topic,
            format!(
                "process_vm_readv fails ({errno}), so a mounted /dev/mpi will; {effect}: \
                 allow the call in the container's seccomp profile"
            ),
        ),
        Ok(_) => match host::yama_obstacle() {
            Some(obstacle) => Level::Warn.of(topic, format!("{obstacle}; {effect}")),
            None => Level::Ok.of(topic, "process_vm_readv is allowed"),
        },
    }
}

fn cores(is_in_job: bool) -> Finding {
    let cores = pinning::allowed_cores().unwrap_or_default();
    let cpus = cores.concat().len();
    let have = format!("{} with {}", count(cores.len(), "core"), count(cpus, "CPU"));
    // The standard library lowers this to the cgroups' quota.
    let quota = std::thread::available_parallelism().map_or(cpus, usize::from);
    let problem = if quota < cpus {
        format!("but a CPU quota of about {quota} will stall polling ranks: raise the cgroup's")
    } else if cores.len() < 2 && !is_in_job {
        "so two ranks here will take turns: allow two cores or more".into()
    } else {
        return Level::Ok.of("cores", format!("{have}, and no CPU quota below that"));
    };
    Level::Warn.of("cores", format!("{have}, {problem}"))
}

pub fn oversubscribed() -> Finding {
    let text = "ranks outnumber the CPUs that they may use, and will take turns: start fewer";
    Level::Warn.of("cores", text)
}

fn clock() -> Finding {
    const READS: u64 = 100;
    let directory = Path::new("/sys/devices/system/clocksource/clocksource0");
    let [source, choices] = ["current_clocksource", "available_clocksource"]
        .map(|file| read_sysfs(directory, file).unwrap_or("unknown".into()));
    let cost = |_| {
        let start = clock::now();
        (0..READS).fold(start, |_, _| clock::now()) - start
    };
    match (0..20).map(cost).min().unwrap_or(0) / READS {
        ..SLOW_CLOCK_NS if source != "jiffies" => {
            Level::Ok.of("clock", format!("{source}, quick to read"))
        }
        _ => Level::Warn.of(
            "clock",
            format!(
                "{source} is slow to read or coarse, which spoils latencies: choose another of \
                 {choices:?} in {}",
                directory.display()
            ),
        ),
    }
}

fn launcher(job: &Result<Option<Job>, JobError>) -> Finding {
    let known = ["srun --mpi=pmi2", "mpiexec.hydra"].into_iter();
    let mut found = known.filter(|it| it.split(' ').next().is_some_and(is_on_path));
    let text = match (job, found.join(" or ").as_str()) {
        (Err(error), _) => return Level::Fail.of("launcher", error.to_string()),
        (Ok(Some(job)), _) => format!("started {} over PMI-1", count(job.size() as _, "rank")),
        (Ok(None), "") => {
            let text = "only devmpi run, for this node: to span nodes, install Slurm or \
                        MPICH's mpiexec (Open MPI's mpirun will not do)";
            return Level::Warn.of("launcher", text);
        }
        (Ok(None), found) => format!("devmpi run for this node; {found} for several"),
    };
    Level::Ok.of("launcher", text)
}

#[test]
fn root_in_a_user_namespace_is_still_held_to_the_locked_memory_limit() {
    let process = tempfile::tempdir().unwrap();
    let write = |file, text| std::fs::write(process.path().join(file), text).unwrap();
    write("status", "CapEff:\t000001ffffffffff\n");
    write("uid_map", "         0          0 4294967295\n");
    assert!(may_lock_any(process.path()));
    write("uid_map", "         0       1000          1\n");
    assert!(!may_lock_any(process.path()));
}
