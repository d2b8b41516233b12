//! Ending the process at once.
#![allow(unsafe_code)]

use std::io::Write;

/// Says why, saves the program's buffered output, gives `last` the exit status, and exits. The
/// program's exit handlers do not run, since they may call MPI.
pub fn end_process(why: std::fmt::Arguments, status: i32, last: impl FnOnce(i32)) -> ! {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    // One write, so that the ranks' lines do not mix.
    let _ = std::io::stderr().write_all(format!("libmpi: {why}\n").as_bytes());
    // Only eight bits get through, and 256 must not pass for success.
    let status = (status & 0xff).max((status != 0).into());
    last(status);
    // SAFETY: it takes any number.
    unsafe { libc::_exit(status) }
}
