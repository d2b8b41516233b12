//! A process's start, forks and exit.

use crate::process::{self, LAUNCH, undisturbed};
use crate::{files, signals, window};
use dev_mpi::in_process::table::{self, Entry, File};
use dev_mpi::in_process::{Open, opens};
use libc::{c_char, c_int, c_void};
use std::time::Duration;

// SAFETY: the loader calls each entry of this section once, as a C function.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = start;

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn fcloseall() -> c_int;
}

extern "C" fn start() {
    let errno = nix::errno::Errno::last_raw();
    if let Some(launch) = &*LAUNCH {
        process::begin();
        launch.descriptors().for_each(|it| keep(it, true));
        files::recognise_inherited();
        // SAFETY: the C library calls each as a C function. We come before the program, so
        // `at_exit` runs after its handlers and its libraries' destructors.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
            on_exit(at_exit, std::ptr::null_mut());
        }
        kernel_sim::descriptor::guard_with(keep);
    }
    nix::errno::Errno::set_raw(errno);
}

/// AddressSanitizer asks this, and would otherwise refuse to start behind a preloaded library.
// SAFETY: it has the name and the type of the sanitizer's hook.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

fn keep(descriptor: c_int, is_kept: bool) {
    table::replace(
        descriptor,
        is_kept.then(|| Entry::new(File::Kept, libc::O_RDWR)),
    );
}

extern "C" fn in_child() {
    process::begin();
    files::in_child();
    window::leave_behind();
}

fn has_opens_to_close() -> bool {
    // A fault's handler may exit from inside a command.
    opens::have_begun() && !signals::are_held() && !process::borrows_memory()
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if has_opens_to_close() {
        // SAFETY: `exit` does the same next, which would be too late for a command in a stream.
        unsafe { fcloseall() };
        finish(status);
    }
}

fn finish(status: c_int) {
    if let Ok(files) = process::files() {
        opens::finish(files, status, Duration::MAX);
    }
}

/// The device stays open, since the `exec` may fail.
fn before_exec() -> Option<c_int> {
    undisturbed(|| opens::visit_all(Open::deliver));
    None
}

type Words = *const *const c_char;

interpose! {
    [_exit, _Exit](status: c_int) -> (),
    if has_opens_to_close() => |_| {
        // A feed's thread may need a lock that the interrupted code holds, so it is not waited for.
        finish(if signals::is_in_handler() { libc::EXIT_FAILURE } else { status });
        None
    };
    [execv, execvp](path: *const c_char, arguments: Words) -> c_int,
    if has_opens_to_close() => |_| before_exec();
    [execve, execvpe](path: *const c_char, arguments: Words, variables: Words) -> c_int,
    if has_opens_to_close() => |_| before_exec();
    [execveat](at: c_int, path: *const c_char, arguments: Words, variables: Words, flags: c_int) -> c_int,
    if has_opens_to_close() => |_| before_exec();
    [fexecve](file: c_int, arguments: Words, variables: Words) -> c_int,
    if has_opens_to_close() => |_| before_exec();
}
