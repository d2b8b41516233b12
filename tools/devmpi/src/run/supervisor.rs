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

use kernel_sim::job::rendezvous::{self, Place, Uplink, Verdict};
use kernel_sim::job::{self, Event, Server};
use measure::connect::socket::KEY_VARIABLE;
use measure::{output, pinning};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::family::Family;
use super::join::{Joined, Joiner};
use super::signals::{Signals, without_ranks};
use super::{Bind, Options, shell_status, start_failure};
use crate::Outcome;

/// How long the other ranks get to report a loss themselves, before `SIGTERM`.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

/// How long they then get before `SIGKILL`.
const TIME_TO_TERMINATE: Duration = Duration::from_millis(500);

enum News {
    /// A signal came, which may be one to pass on.
    Signal(Option<Signal>),
    Job(rendezvous::News),
}

pub fn run(options: &Options, parent: Pid, signals: Signals) -> Outcome {
    let joiner = Joiner::new(&options.cluster, options.ranks);
    make_room_for_sockets(options.ranks, options.cluster.nodes)?;
    let heap = crate::mpi::shared_heap(options.shared_heap)?;
    let (node, hub) = match joiner {
        None => (None, None),
        Some(joiner) => {
            // On a thread of its own, so that the threads which it starts have the signals blocked.
            let joining = thread::Builder::new().spawn(move || joiner.join())?;
            let joined = without_ranks(parent, || joining.join())?.expect("it does not panic");
            let Joined { node, hub } = joined.map_err(|error| error.to_string())?;
            (Some(node), hub)
        }
    };
    let (ranks, size) = (0..options.ranks, options.ranks);
    let place = (node.as_ref()).map_or(Place { ranks, size }, |node| node.place.clone());

    // The parent's death then wakes us just as a child's does.
    set_pdeathsig(Signal::SIGCHLD)?;
    let mut family = Family::default();
    let (sockets, unstarted) = match start_ranks(options, &place, heap.as_deref(), &mut family) {
        Ok(sockets) => (sockets, None),
        Err(error) => (Vec::new(), Some(start_failure(&options.command[0], error))),
    };
    let (from_signals, news) = mpsc::channel();
    let from_server = from_signals.clone();
    let on_news = move |news| _ = from_server.send(News::Job(news));
    let (server, uplink) = match node {
        Some(node) => (node.serve(sockets, on_news)).map(|(server, it)| (server, Some(it)))?,
        None => {
            let on_event = move |event| on_news(rendezvous::News::Event(event));
            (job::serve(sockets, on_event)?, None)
        }
    };
    thread::Builder::new().spawn(move || {
        while let Ok(signal) = signals.wait() {
            let _ = from_signals.send(News::Signal(signal));
        }
    })?;
    let mut supervisor = Supervisor {
        parent,
        size: options.ranks as usize,
        allows_other_library: options.system_mpi,
        family,
        server,
        news,
        departures: Vec::new(),
        failures: HashMap::new(),
        uplink,
        is_stopped: false,
        verdict: None,
    };
    let ours = match unstarted {
        Some(failure) => supervisor.report(failure),
        None => supervisor.see_out()?,
    };
    let status = supervisor.job_status(ours)?;
    // Until the hub has ended, some node may not have the verdict.
    hub.map(thread::JoinHandle::join);
    Ok(ExitCode::from(status))
}

/// We hold a socket for each rank, and as the hub one for each node. A rank holds one for each peer
/// on `shm`, and two on `tcp`.
fn make_room_for_sockets(ranks: u32, nodes: Option<u32>) -> Result<(), String> {
    let ranks = nix::libc::rlim_t::from(ranks);
    let needed = ranks + 64 + nix::libc::rlim_t::from(nodes.unwrap_or(0));
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(|error| error.to_string())?;
    if hard < needed {
        return Err(format!(
            "{ranks} ranks need {needed} open files, but the limit is {hard}: raise ulimit -n"
        ));
    }
    if soft < needed + ranks || nodes.is_some() {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn start_ranks(
    options: &Options,
    place: &Place,
    heap: Option<&Path>,
    family: &mut Family,
) -> io::Result<Vec<UnixStream>> {
    let cores = pinning::allowed_cores().unwrap_or_default();
    // A lone rank has nobody to be kept from, and may want other cores for its feed.
    let bind = options.bind == Bind::Core && (2..=cores.len()).contains(&(options.ranks as usize));
    let variables = match options.system_mpi {
        true => Vec::new(),
        false => crate::mpi::loader::variables(&options.command),
    };
    let start = |rank: u32| {
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]);
        command.envs(variables.clone());
        if let Some(heap) = heap {
            kernel_sim::shared_heap::preload(&mut command, heap);
        }
        if options.cluster.nodes.is_some() {
            // Programs often log their environment.
            command.env_remove(KEY_VARIABLE);
        }
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        let core = bind.then(|| pinning::cpu_set(&cores[(rank - place.ranks.start) as usize]));
        job::tether(&mut command, core.transpose()?);
        let (child, socket) = job::spawn_among(command, rank, &place.ranks, place.size)?;
        family.add(rank, child);
        Ok(socket)
    };
    place.ranks.clone().map(start).collect()
}

enum Failure {
    Aborted(i32),
    Exited(ExitStatus),
}

impl Failure {
    /// What happened to `rank`, and the job's status. A job on one node `is_local`.
    fn verdict(&self, rank: u32, is_local: bool) -> Verdict {
        let (status, what) = match *self {
            // Only eight bits get through, and 256 must not pass for success.
            Failure::Aborted(status) => (
                (status as u8).max((status != 0).into()),
                Some(format!("aborted the job with status {status}")),
            ),
            Failure::Exited(status) => {
                let what = match status.signal().map(Signal::try_from) {
                    // The user's own doing, on which shells are silent too.
                    Some(Ok(Signal::SIGINT | Signal::SIGPIPE)) if is_local => None,
                    Some(Ok(signal)) => Some(format!("was killed by {signal}")),
                    _ => Some(format!("exited with status {}", shell_status(status))),
                };
                (shell_status(status), what)
            }
        };
        Verdict {
            status,
            why: what.map(|what| format!("rank {rank} {what}")),
            rank: Some(rank),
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
    /// The way to the other nodes, if there are any.
    uplink: Option<Uplink>,
    /// Whether the job has failed on another node.
    is_stopped: bool,
    /// The hub's, once it has come.
    verdict: Option<Verdict>,
}

impl Supervisor {
    /// Follows this node's ranks to their end, and returns their status.
    fn see_out(&mut self) -> io::Result<u8> {
        self.watch(None, |job| {
            job.is_stopped || !job.failures.is_empty() || !job.family.has_ranks()
        })?;
        if !self.failures.is_empty() {
            self.uplink.iter().for_each(Uplink::warn);
        }
        self.watch(Some(TIME_TO_REPORT), Self::is_over)?;
        // Deaths from here on are our doing.
        let is_local = self.uplink.is_none();
        let verdict = |&rank| Some(self.failures.get(&rank)?.verdict(rank, is_local));
        let mut in_order = self.departures.iter().chain(self.failures.keys());
        let status = self.report(in_order.find_map(verdict).unwrap_or_default());
        self.family.signal(Signal::SIGTERM);
        self.watch(Some(TIME_TO_TERMINATE), Self::is_over)?;
        Ok(status)
    }

    /// Tells the hub, or else the user, how this node's ranks have ended, and returns their status.
    fn report(&self, verdict: Verdict) -> u8 {
        let status = verdict.status;
        match &self.uplink {
            None => verdict.why.iter().for_each(output::complain),
            Some(uplink) if getppid() == self.parent => uplink.report(verdict),
            // We were killed, and the ranks have not finished: the hub is to lose this node.
            Some(_) => {}
        }
        status
    }

    /// Kills what is left here, and waits for the other nodes. Without any, `ours` is the job's status.
    fn job_status(self, ours: u8) -> nix::Result<u8> {
        drop(self.family);
        if self.uplink.is_none() {
            return Ok(ours);
        }
        let mut verdicts = self.news.iter().filter_map(|news| match news {
            News::Job(rendezvous::News::End(verdict)) => Some(verdict),
            _ => None,
        });
        let verdict = without_ranks(self.parent, || self.verdict.or_else(|| verdicts.next()))?;
        let verdict = verdict.expect("the last news is a verdict");
        verdict.why.iter().for_each(output::complain);
        Ok(verdict.status)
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
                Ok(News::Job(rendezvous::News::Event(event))) => self.note(event),
                Ok(News::Job(rendezvous::News::Stop)) => self.is_stopped = true,
                Ok(News::Job(rendezvous::News::End(verdict))) => {
                    (self.is_stopped, self.verdict) = (true, Some(verdict));
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Left { rank } => self.departures.push(rank),
            Event::Aborted { rank, status } => {
                self.failures.insert(rank, Failure::Aborted(status));
            }
            Event::OtherLibrary => self.warn_of_other_library(),
        }
    }

    /// Otherwise the job would quietly measure that library for ours.
    fn warn_of_other_library(&mut self) {
        if !std::mem::replace(&mut self.allows_other_library, true) {
            let why = crate::mpi::directory().err().map(|error| error.to_string());
            let why =
                why.unwrap_or("it is linked statically, or to one without MPICH's names".into());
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
