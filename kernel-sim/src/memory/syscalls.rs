//! System calls that copy to and from views. The usual wrappers ask for slices.
#![allow(unsafe_code)]

use super::{Sink, Source};
use nix::errno::Errno;
use nix::sys::uio::RemoteIoVec;
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const _: () = assert!(size_of::<Source>() == size_of::<libc::iovec>());

fn count(result: isize) -> io::Result<usize> {
    Ok(Errno::result(result)? as usize)
}

/// Writes `parts` to a socket, without `SIGPIPE`. Returns how many bytes it took.
#[inline]
pub fn write_socket(socket: BorrowedFd, parts: &[Source]) -> io::Result<usize> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_NOSIGNAL);
    // SAFETY: the kernel only reads the views, which are `iovec`s. Zeros are an empty `msghdr`.
    count(unsafe {
        if let [only] = parts {
            libc::send(socket, only.as_ptr().cast(), only.len(), flags)
        } else {
            let mut message: libc::msghdr = std::mem::zeroed();
            message.msg_iov = parts.as_ptr().cast_mut().cast();
            message.msg_iovlen = parts.len() as _;
            libc::sendmsg(socket, &message, flags)
        }
    })
}

/// Reads from a socket into `parts`. Returns how many bytes came.
#[inline]
pub fn read_socket(socket: BorrowedFd, parts: &[Sink]) -> io::Result<usize> {
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel writes only within the views, which are `iovec`s.
    count(unsafe {
        match parts {
            [only] => libc::recv(socket, only.as_ptr().cast(), only.source().len(), 0),
            _ => libc::readv(socket, parts.as_ptr().cast(), parts.len() as _),
        }
    })
}

/// Writes to a file at `offset` (`pwrite`). Returns how many bytes it took.
pub fn write_file(file: BorrowedFd, offset: u64, from: Source) -> io::Result<usize> {
    let (file, offset) = (file.as_raw_fd(), offset.cast_signed());
    // SAFETY: the kernel only reads the view.
    count(unsafe { libc::pwrite64(file, from.as_ptr().cast(), from.len(), offset) })
}

/// Reads from a file at `offset` (`pread`). Returns how many bytes came.
pub fn read_file(file: BorrowedFd, offset: u64, into: Sink) -> io::Result<usize> {
    let (file, offset) = (file.as_raw_fd(), offset.cast_signed());
    // SAFETY: the kernel writes only within the view.
    count(unsafe { libc::pread64(file, into.as_ptr().cast(), into.source().len(), offset) })
}

/// Reads from `address` in another process (`process_vm_readv`). Returns how many bytes came.
pub fn read_process(process: Pid, address: usize, into: Sink) -> io::Result<usize> {
    let (base, len) = (address, into.source().len());
    // SAFETY: it only reads there.
    unsafe { copy_process(process, &[RemoteIoVec { base, len }], into, false) }
}

/// Copies between our bytes and up to 1,024 `runs` in another process: to them if it `writes`, and
/// otherwise from them. Returns how many bytes moved.
///
/// # Safety
/// If it `writes`, the process has left those runs to us.
pub unsafe fn copy_process(
    process: Pid,
    runs: &[RemoteIoVec],
    ours: Sink,
    writes: bool,
) -> io::Result<usize> {
    let call = match writes {
        true => libc::process_vm_writev,
        false => libc::process_vm_readv,
    };
    let (ours, theirs) = ((&raw const ours).cast(), runs.as_ptr().cast());
    // SAFETY: the view and the runs are `iovec`s. The kernel stays within the view, and checks the runs.
    count(unsafe { call(process.as_raw(), ours, 1, theirs, runs.len() as _, 0) })
}
