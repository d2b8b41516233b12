//! The examination of one node, apart from its network.

use super::finding::{Finding, Level};
use itertools::Itertools;
use kernel_sim::job::{Job, JobError};
use kernel_sim::transport::inventory::read_sysfs;
use kernel_sim::{clock, host};
use measure::pinning;
use measure::words::count;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, geteuid};
use std::fs::File;
use std::io::IoSliceMut;
use std::path::Path;

/// With less locked memory than this, a card's usual queues and buffers do not fit.
const MIN_LOCKED_BYTES: u64 = 64 << 20;
/// A clock that is read without a system call takes some tens of nanoseconds.
const SLOW_CLOCK_NS: u64 = 250;
/// From this release on, Linux lets a server give a client device memory and find it again.
const WINDOW_KERNEL: [u32; 2] = [6, 11];

pub fn examine(has_card: bool, job: &Result<Option<Job>, JobError>) -> [Finding; 6] {
    [
        locked_memory(has_card),
        fuse(),
        cross_memory(),
        cores(matches!(job, Ok(Some(_)))),
        clock(),
        launcher(job),
    ]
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
    let known = ["srun --mpi=pmi2", "mpiexec.hydra", "mpirun"].into_iter();
    let mut found = known.filter(|it| it.split(' ').next().is_some_and(is_on_path));
    let text = match (job, found.join(" or ").as_str()) {
        (Err(error), _) => return Level::Fail.of("launcher", error.to_string()),
        (Ok(Some(job)), _) => format!("started {}", count(job.size() as _, "rank")),
        (Ok(None), "") => "devmpi run for this node; devmpi run --join for several".into(),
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
