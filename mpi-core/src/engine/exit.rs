//! Ending the process at once.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

const FORTRAN_FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Writes what gfortran has buffered for every unit. A caller that is within a `WRITE` statement
/// holds its unit's lock, so another thread does the work, and is not awaited for long.
fn flush_fortran() {
    type Flush = extern "C" fn(unit: Option<&i32>);
    // SAFETY: the name is a C string, and the function, if there is one, has that type.
    let flush = unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"_gfortran_flush_i4".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Flush>>(found)
    };
    if let Some(flush) = flush {
        let (done, wait) = mpsc::channel();
        _ = std::thread::Builder::new().spawn(move || {
            flush(None);
            done.send(())
        });
        _ = wait.recv_timeout(FORTRAN_FLUSH_LIMIT);
    }
}

/// Says why, saves the program's buffered output, gives `last` the exit status, and exits. The
/// program's exit handlers do not run, since they may call MPI.
pub fn end_process(why: std::fmt::Arguments, status: i32, last: impl FnOnce(i32)) -> ! {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    flush_fortran();
    // One write, so that the ranks' lines do not mix.
    let _ = std::io::stderr().write_all(format!("libmpi: {why}\n").as_bytes());
    // Only eight bits get through, and 256 must not pass for success.
    let status = (status & 0xff).max((status != 0).into());
    last(status);
    // SAFETY: it takes any number.
    unsafe { libc::_exit(status) }
}
