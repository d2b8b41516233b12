//! Starts the ranks, serves them, and decides when the job is over and with what status.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use kernel_sim::job::{self, Event, Server};
use measure::{output, pinning};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::family::Family;
use super::signals::Signals;
use super::{Bind, Options, cannot_run, shell_status};
use crate::Outcome;

/// How long the other ranks get to report a loss themselves, before `SIGTERM`.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

/// How long they then get before `SIGKILL`.
const TIME_TO_TERMINATE: Duration = Duration::from_millis(500);

enum News {
    /// A signal came, which may be one to pass on.
    Signal(Option<Signal>),
    Job(Event),
}

pub fn run(options: &Options, parent: Pid, signals: Signals) -> Outcome {
    // The parent's death then wakes us just as a child's does.
    set_pdeathsig(Signal::SIGCHLD)?;
    make_room_for_sockets(options.ranks)?;
    let heap = crate::mpi::shared_heap(options.shared_heap)?;
    let mut family = Family::default();
    let sockets = match start_ranks(options, heap.as_deref(), &mut family) {
        Ok(sockets) => sockets,
        Err(error) => return Ok(cannot_run(&options.command[0], error)),
    };
    let (from_signals, news) = mpsc::channel();
    let from_server = from_signals.clone();
    let server = job::serve(sockets, move |event| {
        let _ = from_server.send(News::Job(event));
    })?;
    thread::Builder::new().spawn(move || {
        while let Ok(signal) = signals.wait() {
            let _ = from_signals.send(News::Signal(signal));
        }
    })?;
    let supervisor = Supervisor {
        parent,
        size: options.ranks as usize,
        allows_other_library: options.system_mpi,
        family,
        server,
        news,
        departures: Vec::new(),
        failures: HashMap::new(),
    };
    Ok(supervisor.see_out()?)
}

/// We hold a socket for each rank. A rank holds one for each peer on `shm`, and two on `tcp`.
fn make_room_for_sockets(ranks: u32) -> Result<(), String> {
    let ranks = nix::libc::rlim_t::from(ranks);
    let needed = ranks + 64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(|error| error.to_string())?;
    if hard < needed {
        return Err(format!(
            "{ranks} ranks need {needed} open files, but the limit is {hard}: raise ulimit -n"
        ));
    }
    if soft < needed + ranks {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn start_ranks(
    options: &Options,
    heap: Option<&Path>,
    family: &mut Family,
) -> io::Result<Vec<UnixStream>> {
    let cores = pinning::allowed_cores().unwrap_or_default();
    // A lone rank has nobody to be kept from, and may want other cores for its feed.
    let bind = options.bind == Bind::Core && (2..=cores.len()).contains(&(options.ranks as usize));
    let library_path = crate::mpi::library_path().filter(|_| !options.system_mpi);
    let start = |rank: u32| {
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]);
        command.envs(library_path.iter().map(|path| ("LD_LIBRARY_PATH", path)));
        if let Some(heap) = heap {
            kernel_sim::shared_heap::preload(&mut command, heap);
        }
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        let core = bind.then(|| pinning::cpu_set(&cores[rank as usize]));
        job::tether(&mut command, core.transpose()?);
        let (child, socket) = job::spawn(command, rank, options.ranks)?;
        family.add(rank, child);
        Ok(socket)
    };
    (0..options.ranks).map(start).collect()
}

enum Failure {
    Aborted(i32),
    Exited(ExitStatus),
}

impl Failure {
    /// Says what happened to `rank`, and gives the job's status.
    fn report(&self, rank: u32) -> u8 {
        let tell = |what: String| output::complain(format_args!("rank {rank} {what}"));
        match *self {
            Failure::Aborted(status) => {
                tell(format!("aborted the job with status {status}"));
                // Only eight bits get through, and 256 must not pass for success.
                (status as u8).max((status != 0).into())
            }
            Failure::Exited(status) => {
                match status.signal().map(Signal::try_from) {
                    // The user's own doing, on which shells are silent too.
                    Some(Ok(Signal::SIGINT | Signal::SIGPIPE)) => {}
                    Some(Ok(signal)) => tell(format!("was killed by {signal}")),
                    _ => tell(format!("exited with status {}", shell_status(status))),
                }
                shell_status(status)
            }
        }
    }
}

struct Supervisor {
    parent: Pid,
    size: usize,
    allows_other_library: bool,
    family: Family,
    server: Server,
    news: Receiver<News>,
    /// The ranks in the order that they left the job, which tells a failure from its consequences.
    departures: Vec<u32>,
    failures: HashMap<u32, Failure>,
}

impl Supervisor {
    fn see_out(mut self) -> io::Result<ExitCode> {
        self.watch(None, |job| {
            !job.failures.is_empty() || !job.family.has_ranks()
        })?;
        self.watch(Some(TIME_TO_REPORT), Self::is_over)?;
        // Deaths from here on are our doing.
        let failed = |rank| Some((rank, self.failures.get(&rank)?));
        let in_order = self.departures.iter().chain(self.failures.keys());
        let first = in_order.copied().find_map(failed);
        let status = first.map_or(0, |(rank, failure)| failure.report(rank));
        self.family.signal(Signal::SIGTERM);
        self.watch(Some(TIME_TO_TERMINATE), Self::is_over)?;
        Ok(ExitCode::from(status))
    }

    /// An abort may still be on its way from a rank that has exited but not yet left.
    fn is_over(&self) -> bool {
        self.departures.len() == self.size && self.family.is_empty()
    }

    /// Follows the news until `done` holds, `limit` has passed or our parent is gone.
    fn watch(&mut self, limit: Option<Duration>, done: fn(&Self) -> bool) -> io::Result<()> {
        let start = Instant::now();
        while !done(self) && getppid() == self.parent {
            let left = limit.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
            match self.news.recv_timeout(left) {
                Ok(News::Signal(Some(signal))) => drop(self.family.signal(signal)),
                Ok(News::Signal(None)) => self.reap()?,
                Ok(News::Job(Event::Left { rank })) => self.departures.push(rank),
                Ok(News::Job(Event::Aborted { rank, status })) => {
                    self.failures.insert(rank, Failure::Aborted(status));
                }
                Ok(News::Job(Event::OtherLibrary)) => self.warn_of_other_library(),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Otherwise the job would quietly measure that library for ours.
    fn warn_of_other_library(&mut self) {
        if !std::mem::replace(&mut self.allows_other_library, true) {
            let why = crate::mpi::directory().err().map(|error| error.to_string());
            let why = why.unwrap_or("it is linked statically or by RPATH".into());
            output::complain(format_args!(
                "the program runs on another MPI library (--system-mpi allows that): {why}"
            ));
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        for (rank, status) in self.family.reap()? {
            self.server.dismiss(rank);
            if !status.success() {
                self.failures.entry(rank).or_insert(Failure::Exited(status));
            }
        }
        Ok(())
    }
}
