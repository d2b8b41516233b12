//! Jobs: how ranks are started and find each other.
//!
//! A rank holds a [`Job`], which is a front for its launcher's [`Startup`] protocol. Our own launcher
//! starts each rank with [`spawn`] and answers them with [`serve`], or on several nodes through a
//! [`rendezvous`].
//!
//! ```
//! use kernel_sim::job::{self, Job};
//! use std::os::unix::net::UnixStream;
//!
//! let (launcher_end, rank_end) = UnixStream::pair()?;
//! job::serve(vec![launcher_end], |_event| {})?;
//!
//! let job = Job::over(rank_end, 0, 1)?;
//! job.publish("address", b"any bytes")?;
//! job.fence()?;
//! assert_eq!(job.get_from(0, "address")?, b"any bytes");
//! job.finalize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod environment;
pub mod pairing;
mod pmi1;
mod pmix;
mod process;
pub mod rendezvous;
mod round;
mod startup;

use crate::Rank;
use environment::Launcher;
use pmi1::client::{Client, Connection};
use serde::{Serialize, de::DeserializeOwned};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fs, io};

pub use environment::{
    LAUNCH_VARIABLE, TASK_VARIABLE, is_first_rank, offers_pmix, task_among_several,
};
pub use pmi1::server::{Server, serve};
pub use pmi1::store::Event;
pub use process::{
    at_successful_exit, become_reaper, expect_children, spawn, spawn_among, tether, this_program,
};
pub use round::{Reports, Round};
pub use startup::{JobError, Key, Startup};

/// This rank's connection to its launcher: a store of values that all ranks share, and a fence.
///
/// Clones share the connection, which carries one request at a time: while one thread waits in
/// [`fence`](Job::fence), only [`abort`](Job::abort) goes ahead in another.
#[derive(Clone, Debug)]
pub struct Job {
    startup: Arc<dyn Startup>,
    rank: Rank,
    size: u32,
    /// Stands in for a connection that other processes cannot inherit.
    relay: Arc<OnceLock<UnixStream>>,
}

impl Job {
    /// Rank `rank` of a job of `size`, whose launcher is reached through `startup`.
    pub fn new(startup: Arc<dyn Startup>, rank: Rank, size: u32) -> Result<Job, JobError> {
        let job = Job {
            startup,
            rank,
            size,
            relay: Arc::default(),
        };
        (rank < size)
            .then_some(job)
            .ok_or(JobError::Rank { rank, size })
    }

    /// Joins the job that this process was started in, or gives `None` outside a launcher.
    ///
    /// Later calls give the same job. The launcher's descriptor is closed on `exec`.
    pub fn from_environment() -> Result<Option<Job>, JobError> {
        // A process inherits one connection, so it can have only one owner.
        static JOINED: Mutex<Option<Job>> = Mutex::new(None);
        let mut joined = JOINED.lock().unwrap_or_else(PoisonError::into_inner);
        if joined.is_none() {
            *joined = Some(match Launcher::detect(|name| std::env::var(name).ok())? {
                None => return Ok(None),
                Some(Launcher::Descriptor { fd, rank, size }) => {
                    let connection = Connection::new(process::adopt_socket(fd)?)?;
                    Job::new(Client::join(connection, environment::turn())?, rank, size)?
                }
                Some(Launcher::Port { address, id }) => {
                    let (connection, rank, size) = Connection::connect(&address, id)?;
                    Job::new(Client::join(connection, None)?, rank, size)?
                }
                Some(Launcher::Pmix) => {
                    let (client, rank, size) = pmix::Client::join()?;
                    Job::new(client, rank, size)?
                }
            });
        }
        Ok(joined.clone())
    }

    /// Joins a job as `rank` of `size`, through a socket whose other end is being [served](serve).
    pub fn over(socket: UnixStream, rank: Rank, size: u32) -> Result<Job, JobError> {
        Job::new(Client::join(Connection::new(socket)?, None)?, rank, size)
    }

    /// A PMI-1 connection to the launcher, to hand to processes that [take turns](Self::in_turn).
    /// Under another protocol, a thread of this process relays their requests.
    pub fn socket(&self) -> io::Result<BorrowedFd<'_>> {
        if let Some(socket) = (self.startup.socket()).or(self.relay.get().map(AsFd::as_fd)) {
            return Ok(socket);
        }
        let relay = pmi1::relay::start(self.startup.clone())?;
        Ok(self.relay.get_or_init(|| relay).as_fd())
    }

    /// Has `command` start as this rank, on the [socket](Self::socket).
    pub fn lend_to(&self, command: &mut Command) -> io::Result<()> {
        let socket = self.socket()?.try_clone_to_owned()?;
        process::hand_over(command, socket, self.rank, self.size);
        Ok(())
    }

    /// Goes on as `rank` of `size` on the [socket](Self::socket) of a job that waits meanwhile, and
    /// finalizes at the end. Each `turn` has names of its own, and all ranks take it together.
    pub fn in_turn(socket: UnixStream, turn: u32, rank: Rank, size: u32) -> Result<Job, JobError> {
        // It is neither the first, which greets the launcher, nor the last.
        let turn = Some((turn + 2, u32::MAX));
        Job::new(Client::join(Connection::new(socket)?, turn)?, rank, size)
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Stores this rank's value for `name`, which every rank can [read](Self::get_from) after the
    /// next fence.
    ///
    /// Publish each name once: launchers differ on what a second value does. Names of up to 48
    /// letters, digits and `-_.:/` suit all of them.
    pub fn publish(&self, name: &str, value: &[u8]) -> Result<(), JobError> {
        let owner = Some(self.rank());
        self.startup.put(Key { owner, name }, value)
    }

    /// What `owner` published before the last fence. A missing value is an error.
    pub fn get_from(&self, owner: Rank, name: &str) -> Result<Vec<u8>, JobError> {
        let owner = Some(owner);
        self.startup.get(Key { owner, name })
    }

    /// As [`publish`](Self::publish), for a name of up to 56 characters that only one rank of the
    /// job uses. Its readers need not know which.
    pub fn put(&self, name: &str, value: &[u8]) -> Result<(), JobError> {
        self.startup.put(Key { owner: None, name }, value)
    }

    /// What some rank [put](Self::put) before the last fence.
    pub fn get(&self, name: &str) -> Result<Vec<u8>, JobError> {
        self.startup.get(Key { owner: None, name })
    }

    /// Waits until every rank has called it. If one has left the job, either this fails or the
    /// launcher ends the process.
    pub fn fence(&self) -> Result<(), JobError> {
        self.startup.fence()
    }

    /// As [`fence`](Self::fence), but it need not make values visible, which under PMIx sends
    /// every value to every node.
    pub fn barrier(&self) -> Result<(), JobError> {
        self.startup.barrier()
    }

    /// Publishes this rank's `value` as JSON, if it has one, waits in a fence, and reads the values
    /// of `owners`. A job uses each `name` once.
    pub fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        value: Option<&T>,
        owners: Range<Rank>,
    ) -> Result<Vec<T>, JobError> {
        if let Some(value) = value {
            self.publish(name, &serde_json::to_vec(value)?)?;
        }
        self.fence()?;
        let read = |owner| Ok(serde_json::from_slice(&self.get_from(owner, name)?)?);
        owners.map(read).collect()
    }

    /// An [exchange](Self::exchange) that gives `root` every rank's `value`, and the others nothing.
    pub fn gather<T>(&self, name: &str, root: Rank, value: &T) -> Result<Vec<T>, JobError>
    where
        T: Serialize + DeserializeOwned,
    {
        let owners = if self.rank() == root { self.size() } else { 0 };
        self.exchange(name, Some(value), 0..owners)
    }

    /// The launcher's number for each rank's host, if it tells. It needs no fence. A host may hold
    /// several [nodes](node_id), of which the launcher knows nothing.
    pub fn node_map(&self) -> Result<Option<Vec<u32>>, JobError> {
        self.startup.node_map(self.size)
    }

    /// Leaves the job and closes the connection for every clone. Call it once before a successful
    /// exit: `mpiexec` takes an exit without it for a crash. Under PMIx it waits for the other ranks.
    pub fn finalize(&self) -> Result<(), JobError> {
        self.startup.finalize()
    }

    /// Whether [`finalize`](Self::finalize) waits for every rank.
    pub fn finalize_waits(&self) -> bool {
        self.startup.finalize_waits()
    }

    /// As [`finalize`](Self::finalize), for a rank that may be leaving because of an error. Its peers
    /// may then never finalize, so where that would wait for them, it is left to a successful exit.
    pub fn leave(self) {
        let waits = self.finalize_waits();
        // A launcher that is gone has nothing to be told.
        let finalize = move || _ = self.finalize();
        match waits {
            true => process::at_successful_exit(Box::new(finalize)),
            false => finalize(),
        }
    }

    /// Asks the launcher to end every rank with `status`. The caller should then exit with it.
    pub fn abort(&self, status: i32) {
        self.startup.abort(status);
    }
}

/// Names this node: a boot of a kernel and a network namespace in it.
///
/// Without `/proc` the host's name stands in.
pub fn node_id() -> String {
    let from_proc = || -> io::Result<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
        Ok(format!("{}-{namespace:x}", boot.trim().replace('-', "")))
    };
    from_proc().unwrap_or_else(|_| {
        let host = nix::unistd::gethostname().unwrap_or_default();
        host.to_string_lossy().into_owned()
    })
}
