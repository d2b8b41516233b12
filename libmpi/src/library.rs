//! The library's state, its start and end, and how it waits.

use crate::abi::*;
use crate::attribute::Key;
use crate::comm::{CONTEXTS, Comm, Info};
use crate::datatype::{self, Datatype};
use crate::deferred::Deferred;
use crate::detached::Detached;
use crate::error::{Error, Result, codes};
use crate::ffi::{Allocations, Handle, Int, Lock, end_process};
use crate::group::Group;
use crate::op::{self, Op};
use crate::point::{Attached, Matched};
use crate::request::Requests;
use crate::table::Table;
use crate::work::Task;
use dev_mpi::{Buffer, Endpoint};
use kernel_sim::descriptor::above_stdio;
use kernel_sim::job::{Job, JobError};
use kernel_sim::open::Options;
use kernel_sim::wait::{Idle, Wake};
use slab::Slab;
use std::cell::{Cell, RefCell, RefMut};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::thread::{self, ThreadId};
use std::time::Duration;

/// Threads that wait side by side take turns this often, and then nap between turns.
const QUICK_TURNS: u32 = 1000;
const NAP: Duration = Duration::from_micros(100);
/// A program that polls this often with no result lets another rank have its core.
const POLLS_PER_YIELD: u32 = 64;

const FORMAT_KEY: &str = "mpi-format";
const NODE_KEY: &str = "mpi-node";

pub type Mpi = &'static Library;

/// `MPI_Comm_errhandler_function`. The standard promises it no further arguments.
pub type HandlerFunction = extern "C" fn(&mut Handle, &mut Int, ...);

/// What happens to an error.
pub enum Handler {
    Fatal,
    Return,
    Call(HandlerFunction),
}

/// All that the library knows. Callbacks and other threads may come in wherever it waits or calls
/// the program, so its parts are cells, each borrowed only for a moment.
pub struct Library {
    pub lock: Lock,
    pub thread_level: Int,
    pub main_thread: ThreadId,
    /// This process's rank in the job.
    pub rank: u32,
    /// The same for the ranks of one node.
    pub node: u64,
    job: Option<Job>,
    endpoint: RefCell<Option<Endpoint>>,
    pub comms: Table<Comm>,
    pub groups: Table<Group>,
    pub datatypes: Table<Datatype>,
    pub ops: Table<Op>,
    pub infos: Table<Info>,
    pub handlers: Table<Handler>,
    pub keys: Table<Key>,
    pub messages: Table<Matched>,
    pub requests: RefCell<Requests>,
    pub deferred: RefCell<Deferred>,
    /// Unfinished work that goes on whenever the library makes progress.
    pub tasks: RefCell<Vec<Rc<Task>>>,
    pub detached: RefCell<Slab<Detached>>,
    pub has_freed_a_receive: Cell<bool>,
    /// The last context that this rank gave to a communicator.
    pub last_context: Cell<u32>,
    pub attached: Attached,
    /// Temporary buffers that are not in use.
    pub scratch: RefCell<Vec<Buffer>>,
    pub allocations: RefCell<Allocations>,
    /// Each board of shared memory holds a count of this.
    pub boards: Rc<()>,
    /// Whether a sleep may follow if this poll finds nothing.
    pub may_sleep: Cell<bool>,
    /// Whether a task has done work that the driver knows nothing of.
    pub has_stepped: Cell<bool>,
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

impl Library {
    pub fn start(thread_level: Int) -> Result<Mpi> {
        let node = BuildHasherDefault::<DefaultHasher>::new().hash_one(kernel_sim::job::node_id());
        let (job, endpoint) =
            above_stdio(|| open(node)).map_err(|error| error!(ERR_OTHER, "{error}"))?;
        let (rank, size) = (endpoint.rank(), endpoint.size());
        let world = Comm::predefined(COMM_WORLD, "MPI_COMM_WORLD", 0..size, rank, 0);
        let alone = Comm::predefined(COMM_SELF, "MPI_COMM_SELF", rank..rank + 1, rank, CONTEXTS);
        Ok(Box::leak(Box::new(Self {
            lock: Lock::new(thread_level == THREAD_MULTIPLE)
                .map_err(|error| error!(ERR_OTHER, "{error}"))?,
            thread_level,
            main_thread: thread::current().id(),
            rank,
            node,
            job,
            endpoint: RefCell::new(Some(endpoint)),
            last_context: Cell::new(alone.context),
            comms: Table::new(COMM_NULL, ERR_COMM, "communicator")
                .with(COMM_WORLD, world)
                .with(COMM_SELF, alone),
            groups: Table::new(GROUP_NULL, ERR_GROUP, "group").with(GROUP_EMPTY, Group::default()),
            datatypes: datatype::predefined(),
            ops: op::predefined(),
            infos: Table::new(INFO_NULL, ERR_INFO, "info object").with(INFO_ENV, Info::default()),
            handlers: Table::new(ERRHANDLER_NULL, ERR_ARG, "error handler")
                .with(ERRORS_ARE_FATAL, Handler::Fatal)
                .with(ERRORS_ABORT, Handler::Fatal)
                .with(ERRORS_RETURN, Handler::Return),
            keys: Table::new(KEYVAL_INVALID, ERR_KEYVAL, "attribute key"),
            messages: Table::new(MESSAGE_NULL, ERR_REQUEST, "message"),
            requests: RefCell::default(),
            deferred: RefCell::default(),
            tasks: RefCell::default(),
            detached: RefCell::default(),
            has_freed_a_receive: Cell::new(false),
            attached: Attached::default(),
            scratch: RefCell::default(),
            allocations: RefCell::default(),
            boards: Rc::default(),
            may_sleep: Cell::new(false),
            has_stepped: Cell::new(false),
            idle_polls: Cell::new(0),
        })))
    }

    /// Finishes the freed requests, closes the endpoint, and disconnects from the launcher.
    pub fn stop(&self) {
        self.finish_detached();
        self.endpoint.take();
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
            self.abort(&why, ERR_OTHER)
        }))
    }

    /// Ends the whole job.
    pub fn abort(&self, why: &str, exit_status: Int) -> ! {
        let tell_launcher = |status| self.job.iter().for_each(|job| job.abort(status));
        let rank = self.rank;
        end_process(
            format_args!("rank {rank}: {why}"),
            exit_status,
            tell_launcher,
        )
    }

    /// Takes an error in `call` to its handler, and returns its code.
    #[cold]
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "entry points then need no drop glue")]
    pub fn raise(&'static self, call: &str, comm: Handle, error: Error) -> Int {
        let comm = self.comms.get(comm).unwrap_or_else(|_| self.world());
        let code = error.code(call);
        self.handle(error.blamed.unwrap_or(comm.handles()), code);
        code
    }

    /// Calls an error handler on behalf of `comm`.
    pub fn handle(&self, [mut comm, handler]: [Handle; 2], mut code: Int) {
        match self.handlers.get(handler).as_deref() {
            Ok(Handler::Return) => {}
            Ok(Handler::Call(function)) => self.call_back(|| function(&mut comm, &mut code)),
            _ => {
                let known = codes().describe(code).ok().filter(|it| !it.1.is_empty());
                let (class, why) = known.unwrap_or((code, format!("error {code}")));
                self.abort(&why, class.max(1))
            }
        }
    }

    /// Runs a function of the program's, without the lock, since it may make calls of its own.
    pub fn call_back<R>(&self, function: impl FnOnce() -> R) -> R {
        let result = self.lock.released(function);
        self.post_deferred();
        result
    }

    pub fn world(&self) -> Rc<Comm> {
        let world = self.comms.get(COMM_WORLD).ok();
        world.expect("it is predefined")
    }

    #[inline(always)]
    pub fn endpoint(&self) -> RefMut<'_, Endpoint> {
        RefMut::map(self.endpoint.borrow_mut(), |endpoint| {
            endpoint.as_mut().expect("MPI_Finalize is the last call")
        })
    }

    /// Moves messages and tasks on. Returns whether there was anything to do.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        let mut busy = self.endpoint().progress();
        if !self.detached.borrow().is_empty() {
            busy |= self.reap_detached();
        }
        if self.tasks.borrow().is_empty() {
            return busy;
        }
        self.run_tasks() | busy
    }

    /// Makes progress for a call that tests `requests` or probes, and says whether `is_over` then.
    #[inline]
    pub fn poll(&self, requests: &[Cell<Handle>], mut is_over: impl FnMut() -> bool) -> bool {
        let busy = self.progress();
        let is_over = is_over();
        if !is_over {
            self.endpoint().keep_waiting();
        }
        self.idle_polls
            .update(|polls| if busy || is_over { 0 } else { polls + 1 });
        if self.idle_polls.get() == POLLS_PER_YIELD {
            self.idle_polls.set(0);
            self.fail_deserted(requests);
            self.lock.released(thread::yield_now);
        }
        is_over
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
