//! What every part of MPI stands on: the endpoint, requests and tasks, and waiting for them.

mod completion;
mod deferred;
mod detached;
mod exit;
mod generalized;
mod lock;
mod request;
mod scratch;
mod task;
mod work;

pub use completion::Failures;
pub use exit::end_process;
pub use generalized::Callbacks;
pub use lock::Lock;
pub use request::{Kind, Request, RequestList};
pub use scratch::Scratch;
pub use task::{Task, step, until};
pub use work::{Work, take};

use crate::comm::CONTEXTS;
use crate::error::{Class, Result};
use crate::send_buffer::SendBuffer;
use detached::Detached;
use dev_mpi::{Buffer, Endpoint};
use kernel_sim::descriptor::above_stdio;
use kernel_sim::job::{Job, JobError};
use kernel_sim::open::Options;
use kernel_sim::wait::{Idle, Wake};
use request::Requests;
use slab::Slab;
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

/// Threads that wait side by side take turns this often, and then nap between turns.
const QUICK_TURNS: u32 = 1000;
const NAP: Duration = Duration::from_micros(100);

const FORMAT_KEY: &str = "mpi-format";
const NODE_KEY: &str = "mpi-node";

/// The engine, which lives as long as the process since tasks refer to it.
pub type Mpi = &'static Engine;

/// Handles the endpoint's active messages.
pub trait Server: Any {
    /// Stands in for [`Endpoint::progress`].
    fn progress(&self, endpoint: &mut Endpoint) -> bool;
}

/// One rank of a job. Callbacks and other threads may come in wherever it waits or calls the
/// program, so its parts are cells, each borrowed only for a moment.
pub struct Engine {
    /// Whoever shares the engine among threads holds this during each call.
    pub lock: Lock,
    /// This process's rank in the job.
    pub rank: u32,
    /// How many ranks the job has.
    pub size: u32,
    /// The same for the ranks of one node.
    pub node: u64,
    job: Option<Job>,
    exit_status: fn(Class) -> i32,
    endpoint: RefCell<Option<Endpoint>>,
    /// There is none before the first window.
    pub(crate) server: OnceCell<Rc<dyn Server>>,
    requests: RefCell<Requests>,
    /// The first `deferred_count` are the deferred receives, in order.
    deferred: RefCell<Vec<deferred::Receive>>,
    deferred_count: Cell<usize>,
    /// Unfinished work that goes on whenever the engine makes progress.
    tasks: RefCell<Vec<Rc<Task>>>,
    detached: RefCell<Slab<Detached>>,
    pub(crate) has_freed_a_receive: Cell<bool>,
    /// The last context that this rank gave to a communicator. The predefined ones have the first two.
    pub(crate) last_context: Cell<u32>,
    /// How many partitioned requests have been made.
    pub(crate) partitioned: Cell<u32>,
    /// The process's buffer for buffered sends.
    pub buffer: SendBuffer,
    /// Temporary buffers that are not in use.
    scratch: RefCell<Vec<Buffer>>,
    /// Each board of shared memory holds a count of this.
    pub(crate) boards: Rc<()>,
    /// Whether a sleep may follow if this poll finds nothing.
    pub(crate) may_sleep: Cell<bool>,
    /// Whether a task has done work that the driver knows nothing of.
    pub(crate) has_stepped: Cell<bool>,
    idle_polls: Cell<u32>,
}

/// How this machine stores the predefined datatypes.
fn data_format() -> String {
    let order = if cfg!(target_endian = "big") {
        "big"
    } else {
        "little"
    };
    format!("{}-bit {order}-endian", usize::BITS)
}

/// Joins the launcher's job, or else makes a job of one rank.
fn open(node: u64) -> std::result::Result<(Option<Job>, Endpoint), Box<dyn std::error::Error>> {
    let options = Options::from_environment()?;
    match Job::from_environment() {
        Ok(Some(job)) => {
            let (rank, ours) = (job.rank(), data_format());
            job.publish(FORMAT_KEY, ours.as_bytes())?;
            job.publish(NODE_KEY, &node.to_be_bytes())?;
            let endpoint = Endpoint::join(&job, &options)?;
            // Rank 0 publishes no format if it uses the device without MPI.
            match job.get_from(0, FORMAT_KEY).map(String::from_utf8) {
                Ok(Ok(first)) if first != ours => Err(format!(
                    "rank 0 is {first} and rank {rank} is {ours}, but data is not converted"
                ))?,
                _ => Ok((Some(job), endpoint)),
            }
        }
        Ok(None) => Ok((
            None,
            Endpoint::new(transports::group(1, &options)?.remove(0)),
        )),
        Err(JobError::ForeignLauncher(launcher)) => Err(format!(
            "started by {launcher}, which offers neither PMI-1 nor PMIx: use srun --mpi=pmi2 or \
             --mpi=pmix, mpirun, mpiexec or devmpi run"
        ))?,
        Err(error) => Err(error)?,
    }
}

impl Engine {
    /// Joins the job. If it `is_threaded`, calls may come from several threads at once. An error
    /// that ends the job gives it the `exit_status` of its class.
    pub fn start(is_threaded: bool, exit_status: fn(Class) -> i32) -> Result<Self> {
        let node = BuildHasherDefault::<DefaultHasher>::new().hash_one(kernel_sim::job::node_id());
        let (job, endpoint) =
            above_stdio(|| open(node)).map_err(|error| error!(Other, "{error}"))?;
        Ok(Self {
            lock: Lock::new(is_threaded).map_err(|error| error!(Other, "{error}"))?,
            rank: endpoint.rank(),
            size: endpoint.size(),
            node,
            job,
            exit_status,
            endpoint: RefCell::new(Some(endpoint)),
            server: OnceCell::new(),
            requests: RefCell::default(),
            deferred: RefCell::default(),
            deferred_count: Cell::new(0),
            tasks: RefCell::default(),
            detached: RefCell::default(),
            has_freed_a_receive: Cell::new(false),
            last_context: Cell::new(CONTEXTS),
            partitioned: Cell::new(0),
            buffer: SendBuffer::default(),
            scratch: RefCell::default(),
            boards: Rc::default(),
            may_sleep: Cell::new(false),
            has_stepped: Cell::new(false),
            idle_polls: Cell::new(0),
        })
    }

    /// Closes the endpoint, and disconnects from the launcher.
    pub fn stop(&self) {
        self.endpoint.take();
        // The endpoint leaves that to the exit, which `_exit` and `exec` would skip.
        if let Some(job) = self.job.as_ref().filter(|job| job.finalize_waits()) {
            _ = job.finalize();
        }
    }

    /// Asks the launcher for a rank's [`node`](Self::node). No answer ends the job: with a guess,
    /// this rank would choose other algorithms than the rest, and they would wait for ever.
    pub fn node_of(&self, rank: u32) -> u64 {
        let Some(job) = self.job.as_ref().filter(|_| rank != self.rank) else {
            return self.node;
        };
        let ask = || -> std::result::Result<_, Box<dyn std::error::Error>> {
            Ok(job.get_from(rank, NODE_KEY)?[..].try_into()?)
        };
        u64::from_be_bytes(ask().unwrap_or_else(|error| {
            let why = format!("cannot learn the node of rank {rank} from the launcher: {error}");
            self.fail(Class::Other, &why)
        }))
    }

    /// Ends the whole job.
    pub fn abort(&self, why: &str, exit_status: i32) -> ! {
        let tell_launcher = |status| self.job.iter().for_each(|job| job.abort(status));
        let rank = self.rank;
        end_process(
            format_args!("rank {rank}: {why}"),
            exit_status,
            tell_launcher,
        )
    }

    /// Ends the whole job for an error that cannot be returned, as other ranks would wait for ever.
    pub fn fail(&self, class: Class, why: &str) -> ! {
        self.abort(why, (self.exit_status)(class))
    }

    /// Runs a function of the program's, without the lock, since it may make calls of its own.
    pub fn call_back<R>(&self, function: impl FnOnce() -> R) -> R {
        self.lock.released(function)
    }

    /// The driver, once it knows of every receive that the program has started.
    #[inline(always)]
    pub fn endpoint(&self) -> RefMut<'_, Endpoint> {
        self.post_deferred();
        self.endpoint_for_sends()
    }

    /// The driver, which may not know of the deferred receives. It must match no message.
    #[inline(always)]
    fn endpoint_for_sends(&self) -> RefMut<'_, Endpoint> {
        RefMut::map(self.endpoint.borrow_mut(), |endpoint| {
            endpoint.as_mut().expect("the engine has not stopped")
        })
    }

    /// The requests, once the deferred receives are among them.
    #[inline(always)]
    fn requests(&self) -> RefMut<'_, Requests> {
        self.post_deferred();
        self.requests.borrow_mut()
    }

    /// Moves messages and tasks on. Returns whether there was anything to do.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        let mut busy = match self.server.get() {
            None => self.endpoint().progress(),
            Some(server) => server.progress(&mut self.endpoint()),
        };
        if !self.detached.borrow().is_empty() {
            busy |= self.reap_detached();
        }
        if self.tasks.borrow().is_empty() {
            return busy;
        }
        self.run_tasks() | busy
    }

    /// Makes progress until `is_over`. If the wait grows long, `settle` may end it, and says
    /// whether it did. It must leave alone what another thread could end.
    #[inline(always)]
    pub fn wait_until(&self, mut is_over: impl FnMut() -> bool, settle: impl Fn() -> bool) {
        let (mut idle, mut turns) = (Idle::default(), 0);
        while !is_over() {
            if self.progress() {
                (idle, turns) = (Idle::default(), 0);
            } else if self.lock.is_needed() {
                // Each turn that threads take starts `idle` afresh.
                if !((idle.is_long() || turns >= QUICK_TURNS) && settle()) {
                    self.pause_among_threads(&mut idle, &mut turns);
                }
            } else if !(idle.is_long() && settle()) {
                self.endpoint().pause(&mut idle, Wake::default());
            }
            self.may_sleep.set(idle.is_long());
        }
        self.may_sleep.set(false);
    }

    #[inline(never)]
    fn pause_among_threads(&self, idle: &mut Idle, turns: &mut u32) {
        if !self.lock.is_wanted() {
            let may_sleep = idle.is_long();
            let mut pause =
                |on: Option<BorrowedFd>| self.endpoint().pause(idle, Wake { on, after: None });
            return match may_sleep {
                true => self.lock.sleep_until_wanted(|bell| pause(Some(bell))),
                false => pause(None),
            };
        }
        self.endpoint().keep_waiting();
        (*idle, *turns) = (Idle::default(), turns.saturating_add(1));
        self.lock.released(|| match *turns < QUICK_TURNS {
            true => thread::yield_now(),
            false => thread::sleep(NAP),
        });
    }
}
