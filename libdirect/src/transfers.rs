//! The calls that read and write.

use crate::files;
use crate::interpose::reply;
use dev_mpi::in_process::table::may_hold;
use libc::{c_int, c_void, iovec, off_t, off64_t, size_t, ssize_t};
use nix::errno::Errno;
use std::slice;

/// More than any command, and than all that `ctl` and `status` hold.
const LONGEST_VECTOR: usize = 1 << 20;

/// The pieces of a vector, once they are known to be usable, and room for their bytes.
unsafe fn pieces<'a>(
    vector: *const iovec,
    count: c_int,
    are_written: bool,
) -> nix::Result<(&'a [iovec], Vec<u8>)> {
    let count = match count {
        0 => return Ok((&[], Vec::new())),
        1..=libc::UIO_MAXIOV => count as usize,
        _ => return Err(Errno::EINVAL),
    };
    files::check(vector.cast(), count * size_of::<iovec>(), false)?;
    // SAFETY: just checked.
    let pieces = unsafe { slice::from_raw_parts(vector, count) };
    let mut total = 0;
    for piece in pieces {
        let len = piece.iov_len.min(LONGEST_VECTOR - total);
        files::check(piece.iov_base.cast(), len, are_written)?;
        total += len;
    }
    Ok((pieces, vec![0; total]))
}

/// Pairs each piece's address with its part of `bytes`.
fn spread<'a>(
    pieces: &[iovec],
    mut bytes: &'a mut [u8],
) -> impl Iterator<Item = (*mut u8, &'a mut [u8])> {
    pieces.iter().filter_map(move |piece| {
        let part = bytes.split_off_mut(..piece.iov_len.min(bytes.len()))?;
        (!part.is_empty()).then_some((piece.iov_base.cast(), part))
    })
}

/// The pieces are one command.
unsafe fn write_vector(descriptor: c_int, vector: *const iovec, count: c_int) -> Option<ssize_t> {
    // SAFETY: each piece has been checked.
    let gather = || unsafe {
        let (pieces, mut bytes) = pieces(vector, count, false)?;
        for (piece, part) in spread(pieces, &mut bytes) {
            piece.copy_to(part.as_mut_ptr(), part.len());
        }
        files::write(descriptor, bytes.as_ptr(), bytes.len()).ok_or(Errno::EBADF)?
    };
    files::is_ours(descriptor).then(|| reply(gather()))
}

unsafe fn read_vector(
    descriptor: c_int,
    vector: *const iovec,
    count: c_int,
    offset: Option<off64_t>,
) -> Option<ssize_t> {
    // SAFETY: each piece has been checked.
    let scatter = || unsafe {
        let (pieces, mut bytes) = pieces(vector, count, true)?;
        let len = files::read(descriptor, bytes.as_mut_ptr(), bytes.len(), offset)
            .ok_or(Errno::EBADF)??;
        for (piece, part) in spread(pieces, &mut bytes[..len as usize]) {
            piece.copy_from(part.as_ptr(), part.len());
        }
        Ok(len)
    };
    files::is_ours(descriptor).then(|| reply(scatter()))
}

/// Defines the calls that take one kind of offset. A write's offset means nothing to our files.
macro_rules! positioned_calls {
    ($offset:ty: $pread:tt $checked:tt $pwrite:tt $preadv:tt $pwritev:tt $preadv2:tt $pwritev2:tt) => {
        interpose! {
            $pread(descriptor: c_int, into: *mut c_void, len: size_t, offset: $offset) -> ssize_t,
            if may_hold(descriptor) => |_| files::read(descriptor, into.cast(), len, Some(offset.into())).map(reply);

            $checked(descriptor: c_int, into: *mut c_void, len: size_t, offset: $offset, room: size_t) -> ssize_t,
            if may_hold(descriptor) && len <= room => |_| files::read(descriptor, into.cast(), len, Some(offset.into())).map(reply);

            $pwrite(descriptor: c_int, from: *const c_void, len: size_t, offset: $offset) -> ssize_t,
            if may_hold(descriptor) && offset >= 0 => |_| files::write(descriptor, from.cast(), len).map(reply);

            $preadv(descriptor: c_int, vector: *const iovec, count: c_int, offset: $offset) -> ssize_t,
            if may_hold(descriptor) => |_| read_vector(descriptor, vector, count, Some(offset.into()));

            $pwritev(descriptor: c_int, vector: *const iovec, count: c_int, offset: $offset) -> ssize_t,
            if may_hold(descriptor) && offset >= 0 => |_| write_vector(descriptor, vector, count);

            $preadv2(descriptor: c_int, vector: *const iovec, count: c_int, offset: $offset, flags: c_int) -> ssize_t,
            if may_hold(descriptor) => |_| read_vector(descriptor, vector, count, (offset != -1).then_some(offset.into()));

            $pwritev2(descriptor: c_int, vector: *const iovec, count: c_int, offset: $offset, flags: c_int) -> ssize_t,
            if may_hold(descriptor) && offset >= -1 => |_| write_vector(descriptor, vector, count);
        }
    };
}

positioned_calls!(off_t: [pread] [__pread_chk] [pwrite] [preadv] [pwritev] [preadv2] [pwritev2]);
positioned_calls!(off64_t: [pread64] [__pread64_chk] [pwrite64] [preadv64] [pwritev64] [preadv64v2] [pwritev64v2]);

// A fortified call that overruns its buffer is left to the C library, which ends the program.
interpose! {
    [write](descriptor: c_int, from: *const c_void, len: size_t) -> ssize_t,
    if may_hold(descriptor) => |_| files::write(descriptor, from.cast(), len).map(reply);

    [read](descriptor: c_int, into: *mut c_void, len: size_t) -> ssize_t,
    if may_hold(descriptor) => |_| files::read(descriptor, into.cast(), len, None).map(reply);

    [__read_chk](descriptor: c_int, into: *mut c_void, len: size_t, room: size_t) -> ssize_t,
    if may_hold(descriptor) && len <= room => |_| files::read(descriptor, into.cast(), len, None).map(reply);

    [writev](descriptor: c_int, vector: *const iovec, count: c_int) -> ssize_t,
    if may_hold(descriptor) => |_| write_vector(descriptor, vector, count);

    [readv](descriptor: c_int, vector: *const iovec, count: c_int) -> ssize_t,
    if may_hold(descriptor) => |_| read_vector(descriptor, vector, count, None);
}
