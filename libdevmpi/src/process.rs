//! The one device of this process, from its first use to `fork` and `exit`.

use dev_mpi::client::{Controls, Lines};
use dev_mpi::files::Files;
use dev_mpi::in_process::process::lock;
use dev_mpi::in_process::table::{self, Entry, File};
use dev_mpi::in_process::{USER, descriptors, opens};
use kernel_sim::job::Job;
use kernel_sim::wait;
use nix::errno::Errno;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

const DEVICE: &str = "/dev/mpi";
/// How long an exit waits for a command to stop. One that its own handler has interrupted never does.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

enum State {
    Unused,
    Ready(Arc<Files>, Option<Job>),
    /// There is no device: what an open gives, and why.
    Failed(Errno, String),
    /// The process was forked from a rank of a job.
    ChildOfRank,
}

static STATE: Mutex<State> = Mutex::new(State::Unused);
/// The first device, whose clock also serves forked children.
static CLOCK: OnceLock<Arc<Files>> = OnceLock::new();
/// Whether the program has asked for an error's words, and so needs no telling at its exit.
static HAS_ASKED: AtomicBool = AtomicBool::new(false);
static EXIT_STATUS: AtomicI32 = AtomicI32::new(0);

/// The device outlasts the program's exit handlers and destructors. In a static link it takes the
/// priority to come after the latter.
// SAFETY: the C library calls each entry of this section once, as a C function.
#[unsafe(link_section = ".fini_array.00099")]
#[used]
static DESTRUCTOR: extern "C" fn() = approach_exit;

thread_local!(static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, State>>> = const { Cell::new(None) });

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Whether `devmpi exec` already gives this program the device. It has then joined the job for it.
pub fn is_under_exec() -> bool {
    std::env::var_os("DEVMPI_DEVICE").is_some_and(|path| path == DEVICE)
}

/// The device. Under a launcher, the first call joins the job.
pub fn files() -> Result<Arc<Files>, Errno> {
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.swap(true, Relaxed) {
        // A static link takes only the objects that something refers to.
        std::hint::black_box([&kernel_sim::fork::AT_LOAD, &DESTRUCTOR]);
        // SAFETY: the handlers take what they are given, and the library is never unloaded.
        let statuses = unsafe {
            [
                libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)),
                on_exit(at_exit, std::ptr::null_mut()),
            ]
        };
        assert!(statuses == [0; 2], "out of memory");
    }
    let mut state = lock(&STATE);
    loop {
        *state = match &*state {
            State::Ready(files, _) => {
                CLOCK.get_or_init(|| files.clone());
                return Ok(files.clone());
            }
            State::Failed(errno, _) => return Err(*errno),
            State::ChildOfRank => {
                let why = "in a job, the device belongs to the rank and not to its forked child";
                State::Failed(Errno::EPERM, why.into())
            }
            State::Unused => match Files::from_environment() {
                Ok((files, job)) => State::Ready(Arc::new(files), job),
                Err(why) => State::Failed(Errno::EIO, why.to_string()),
            },
        };
    }
}

/// The device that an open `file` belongs to.
pub fn files_of(file: File) -> Result<Arc<Files>, Errno> {
    match file {
        File::Bintime => CLOCK.get().cloned().ok_or(Errno::EBADF),
        File::Inherited => Err(Errno::EPERM),
        _ => files(),
    }
}

/// One line of `status`.
pub fn status<T: FromStr>(name: &str) -> Result<T, Errno> {
    let lines = match is_under_exec() {
        true => Controls::of(DEVICE.as_ref()).and_then(|controls| controls.status().ok()),
        false => Some(Lines::from(files()?.read_status(USER))),
    };
    let value = lines.and_then(|lines| lines.get(name).ok());
    value.ok_or(Errno::EIO)
}

/// The last failure in words, or `none`.
pub fn last_error() -> String {
    HAS_ASKED.store(true, Relaxed);
    match &*lock(&STATE) {
        State::Failed(_, why) => return why.clone(),
        State::Unused | State::ChildOfRank if !is_under_exec() => return "none".into(),
        _ => {}
    }
    status("error").unwrap_or_else(|errno| format!("cannot read status: {}", errno.desc()))
}

extern "C" fn before_fork() {
    _ = HELD_FOR_FORK.try_with(|held| held.set(Some(lock(&STATE))));
}

extern "C" fn in_parent() {
    _ = HELD_FOR_FORK.try_with(Cell::take);
}

/// The child starts afresh. What it inherits is forgotten, since a drop would speak to the peers.
extern "C" fn in_child() {
    descriptors::in_child();
    for (descriptor, entry) in table::entries().filter(|it| it.1.file != File::Bintime) {
        let file = File::Inherited;
        table::replace(descriptor, Some(Entry { file, ..entry }));
    }
    if let Ok(Some(mut state)) = HELD_FOR_FORK.try_with(Cell::take) {
        let fresh = match *state {
            State::Ready(_, Some(_)) | State::ChildOfRank | State::Failed(Errno::EPERM, _) => {
                State::ChildOfRank
            }
            _ => State::Unused,
        };
        std::mem::forget(std::mem::replace(&mut *state, fresh));
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    EXIT_STATUS.store(status & 0xff, Relaxed);
    approach_exit();
}

/// Called as a destructor and as an exit handler, and acts the second time. The handler comes first,
/// unless a shared library opened the device before `main`.
extern "C" fn approach_exit() {
    static IS_SECOND: AtomicBool = AtomicBool::new(false);
    if IS_SECOND.swap(true, Relaxed) {
        finish(EXIT_STATUS.load(Relaxed));
    }
}

/// Does what `devmpi exec` does after its program: tells of failures, and leaves the job.
fn finish(status: c_int) {
    // Another thread has it only briefly, but a signal's handler may exit in the middle of a join.
    let Some(state) = wait::retry(EXIT_PATIENCE, || STATE.try_lock().ok()) else {
        return;
    };
    let failures = match &*state {
        State::Ready(files, _) => files.failures(USER),
        State::Failed(_, why) => Some(why.clone()),
        State::Unused | State::ChildOfRank => None,
    };
    if let Some(why) = failures.filter(|_| !HAS_ASKED.load(Relaxed)) {
        // One write, so that the ranks' lines do not mix.
        _ = std::io::stderr().write_all(format!("libdevmpi: {why}\n").as_bytes());
    }
    if let State::Ready(files, job) = &*state {
        opens::finish(files, status, EXIT_PATIENCE);
        // After a failure the launcher must see a crash. One that is gone has nothing to be told.
        _ = job.as_ref().filter(|_| status == 0).map(Job::finalize);
    }
}
