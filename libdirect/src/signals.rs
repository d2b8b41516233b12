//! Makes a command look to signals as a system call does.
//!
//! A handler never runs inside a command. Its signal is held, the command returns, and then the
//! handler runs, so it may use the device or jump away. It starts with our first descriptor.

use crate::interpose::reply;
use dev_mpi::in_process::process::FAULTS;
use libc::{SIG_DFL, SIG_IGN, c_int, c_void, sighandler_t, siginfo_t};
use nix::errno::Errno;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

const SIGNALS: usize = 65;

/// A handler of the program's, which the kernel knows as [`relay`].
#[derive(Clone, Copy)]
struct Handler {
    function: sighandler_t,
    takes_info: bool,
}

static HANDLERS: [(AtomicUsize, AtomicBool); SIGNALS] =
    [const { (AtomicUsize::new(0), AtomicBool::new(false)) }; SIGNALS];
static IS_RELAYING: AtomicBool = AtomicBool::new(false);

/// What a thread shares with its own signal handlers.
pub struct Thread {
    holds: AtomicBool,
    has_held: AtomicBool,
    held: [AtomicBool; SIGNALS],
    /// Whether a held signal's handler lacks `SA_RESTART`.
    must_fail: AtomicBool,
    handlers_running: AtomicUsize,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            holds: AtomicBool::new(false),
            has_held: AtomicBool::new(false),
            held: [const { AtomicBool::new(false) }; SIGNALS],
            must_fail: AtomicBool::new(false),
            handlers_running: AtomicUsize::new(0),
        }
    };
}

impl Thread {
    /// Whether a handler waits for the end of [`hold`].
    #[inline]
    pub fn has_signal(&self) -> bool {
        self.has_held.load(Relaxed)
    }

    /// Runs the handlers of the held signals, and returns whether a wait should now fail.
    #[cold]
    fn deliver(&self) -> bool {
        self.has_held.store(false, Relaxed);
        let must_fail = self.must_fail.swap(false, Relaxed);
        // SAFETY: zeros are an empty set, and `relay` blocked each signal that is added.
        unsafe {
            let mut held = zeroed();
            for signal in (0..SIGNALS).filter(|&it| self.held[it].swap(false, Relaxed)) {
                libc::sigaddset(&mut held, signal as c_int);
            }
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &held, null_mut());
        }
        must_fail
    }
}

/// Runs `work` with no handler in between. Also returns whether a signal came whose handler does not
/// ask for a call to be restarted.
#[inline(always)]
pub fn hold<T>(work: impl FnOnce(&Thread) -> T) -> (T, bool) {
    // SAFETY: it has no destructor, so it lasts as long as this thread.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    let is_nested = thread.holds.load(Relaxed);
    thread.holds.store(true, Relaxed);
    compiler_fence(SeqCst);
    let result = work(thread);
    compiler_fence(SeqCst);
    thread.holds.store(is_nested, Relaxed);
    compiler_fence(SeqCst);
    (
        result,
        thread.has_signal() && !is_nested && thread.deliver(),
    )
}

/// Whether this thread is inside [`hold`].
pub fn are_held() -> bool {
    THREAD.with(|thread| thread.holds.load(Relaxed))
}

/// Whether this thread may have been interrupted anywhere, such as inside `malloc`.
pub fn is_in_handler() -> bool {
    THREAD.with(|thread| thread.handlers_running.load(Relaxed) > 0)
}

unsafe extern "C-unwind" fn relay(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: as in `hold`.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    if thread.holds.load(Relaxed) {
        // SAFETY: the kernel gave both pointers.
        return unsafe { put_off(thread, signal, info, context.cast()) };
    }
    type Function = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
    let outer = thread.handlers_running.fetch_add(1, Relaxed);
    // SAFETY: the program gave it as a handler. One that takes fewer arguments ignores the rest.
    unsafe {
        std::mem::transmute::<sighandler_t, Function>(handler(signal).function)(
            signal, info, context,
        )
    };
    thread.handlers_running.store(outer, Relaxed);
}

/// Queues the signal again for this thread, and leaves it blocked after the handler's return.
unsafe fn put_off(
    thread: &Thread,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut libc::ucontext_t,
) {
    let errno = Errno::last_raw();
    // SAFETY: every pointer is to a whole structure, and each call is safe in a handler.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        __sigaction(signal, null(), &mut action);
        if action.sa_flags & libc::SA_RESETHAND != 0 && action.sa_sigaction == SIG_DFL {
            action.sa_sigaction = relay as *const () as sighandler_t;
            __sigaction(signal, &action, null_mut());
        }
        let mask = &mut (*context).uc_sigmask;
        libc::sigaddset(mask, signal);
        // With `SA_NODEFER` it is not blocked yet.
        libc::pthread_sigmask(libc::SIG_BLOCK, mask, null_mut());
        let me = libc::syscall(libc::SYS_gettid);
        libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            libc::getpid(),
            me,
            signal,
            info,
        );
        (thread.must_fail).fetch_or(action.sa_flags & libc::SA_RESTART == 0, Relaxed);
    }
    thread.held[signal as usize].store(true, Relaxed);
    thread.has_held.store(true, Relaxed);
    Errno::set_raw(errno);
}

unsafe extern "C" {
    /// The C library's other name for `sigaction`, which we leave to it.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

fn handler(signal: c_int) -> Handler {
    let (function, takes_info) = &HANDLERS[signal as usize % SIGNALS];
    Handler {
        function: function.load(SeqCst),
        takes_info: takes_info.load(SeqCst),
    }
}

fn is_relay(function: sighandler_t) -> bool {
    function == relay as *const () as sighandler_t
}

/// Puts [`relay`] in front of the signal's handler, if it has one.
fn take_over(signal: c_int) {
    // SAFETY: zeros are a valid action, and `relay` calls the handler that it replaces.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        if FAULTS.contains(&signal)
            || __sigaction(signal, null(), &mut action) != 0
            || [SIG_DFL, SIG_IGN].contains(&action.sa_sigaction)
            || is_relay(action.sa_sigaction)
        {
            return;
        }
        let (function, takes_info) = &HANDLERS[signal as usize % SIGNALS];
        function.store(action.sa_sigaction, SeqCst);
        takes_info.store(action.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
        action.sa_sigaction = relay as *const () as sighandler_t;
        action.sa_flags |= libc::SA_SIGINFO;
        __sigaction(signal, &action, null_mut());
    }
}

/// From now on every handler runs through [`relay`].
pub fn start() {
    if !IS_RELAYING.swap(true, SeqCst) {
        (1..SIGNALS as c_int).for_each(take_over);
    }
}

interpose! {
    // A handler that jumps away never returns to `relay`.
    [longjmp, _longjmp, siglongjmp, __longjmp_chk](place: *mut c_void, value: c_int) -> (),
    if IS_RELAYING.load(SeqCst) => |_| {
        THREAD.with(|thread| thread.handlers_running.store(0, Relaxed));
        None
    };

    [sigaction](signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int,
    if IS_RELAYING.load(SeqCst) => |next| {
        let earlier = handler(signal);
        Some(reply(Errno::result(next(signal, new, old)).inspect(|_| {
            if let Some(old) = old.as_mut().filter(|old| is_relay(old.sa_sigaction)) {
                old.sa_sigaction = earlier.function;
                if !earlier.takes_info {
                    old.sa_flags &= !libc::SA_SIGINFO;
                }
            }
            take_over(signal);
        })))
    };

    [signal, ssignal, bsd_signal, sysv_signal, __sysv_signal, sigset]
    (number: c_int, new: sighandler_t) -> sighandler_t,
    if IS_RELAYING.load(SeqCst) => |next| {
        let (earlier, old) = (handler(number), next(number, new));
        take_over(number);
        Some(if is_relay(old) { earlier.function } else { old })
    };
}
