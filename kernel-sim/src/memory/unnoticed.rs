//! Work done inside `malloc`, `free` and `fork`, whose callers expect no trace of system calls.
#![allow(unsafe_code)]

use nix::errno::Errno;
use std::ffi::c_int;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs `work`, keeping `errno` and holding off the thread's cancellation.
pub fn unnoticed<T>(work: impl FnOnce() -> T) -> T {
    let (errno, mut state) = (Errno::last_raw(), 0);
    // SAFETY: the pointer is to a number.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = work();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    Errno::set_raw(errno);
    result
}
