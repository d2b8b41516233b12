//! The calls that map and unmap. The kernel maps the window's memfd in place of our descriptor, so
//! every flag works as it does for a file.

use crate::interpose::reply;
use crate::process::undisturbed;
use crate::signals;
use crate::window::{self, may_overlap};
use dev_mpi::in_process::table::{self, File, may_hold};
use dev_mpi::in_process::{Open, opens};
use libc::{MAP_FAILED, MAP_FIXED, PROT_READ, PROT_WRITE, c_int, c_void, off_t, off64_t, size_t};
use nix::errno::Errno;
use std::os::fd::AsRawFd;

/// Passes the call on.
fn unlist<T>(start: *mut c_void, len: usize) -> Option<T> {
    // The library's own calls change no mapping of the program's, and it may hold the list's lock.
    if may_overlap(start.addr(), len) && !signals::are_held() {
        undisturbed(|| window::remove(start.addr(), len));
    }
    None
}

/// The arguments of `mmap`, but for the descriptor.
struct Request {
    start: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    offset: off64_t,
}

impl Request {
    /// `map` is the C library's call, on a descriptor of our choice.
    fn answer(
        &self,
        descriptor: c_int,
        map: impl FnOnce(c_int) -> *mut c_void,
    ) -> Option<*mut c_void> {
        if self.flags & MAP_FIXED != 0 {
            unlist::<()>(self.start, self.len);
        }
        let entry = table::get(descriptor).filter(|_| self.flags & libc::MAP_ANONYMOUS == 0)?;
        let writes = self.is_shared() && self.protection & PROT_WRITE != 0;
        Some(reply(match entry.file {
            File::Kept => return None,
            _ if !entry.reads || writes && !entry.writes => Err(Errno::EACCES),
            File::Mpi(number) => undisturbed(|| self.map_window(number, map)),
            File::Inherited => Err(Errno::EPERM),
            _ => Err(Errno::ENODEV),
        }))
    }

    fn is_shared(&self) -> bool {
        self.flags & libc::MAP_SHARED != 0
    }

    fn map_window(
        &self,
        number: u8,
        map: impl FnOnce(c_int) -> *mut c_void,
    ) -> nix::Result<*mut c_void> {
        let window = opens::place(number).visit(Open::window)??;
        let start = map(window.export().ok_or(Errno::ENODEV)?.as_raw_fd());
        if start == MAP_FAILED {
            return Err(Errno::last());
        }
        let (offset, both) = (self.offset as usize, PROT_READ | PROT_WRITE);
        let inside = window.size().saturating_sub(offset).min(self.len);
        let pages = inside.next_multiple_of(page_size::get());
        if pages < self.len {
            // Past the window's end a mapping would seem usable to the device, and fault.
            // SAFETY: the pages are part of the new mapping.
            unsafe { libc::mprotect(start.byte_add(pages), self.len - pages, libc::PROT_NONE) };
        }
        if let Some(bytes) = window.part(offset, inside)
            && self.is_shared()
            && self.protection & both == both
        {
            window::add(start.addr(), bytes);
        }
        Ok(start)
    }
}

macro_rules! map_call {
    ($name:tt, $offset:ty) => {
        interpose! {
            $name(start: *mut c_void, len: size_t, protection: c_int, flags: c_int, descriptor: c_int, offset: $offset) -> *mut c_void,
            if may_hold(descriptor) || flags & MAP_FIXED != 0 => |next| {
                let request = Request { start, len, protection, flags, offset: offset.into() };
                request.answer(descriptor, |file| next(start, len, protection, flags, file, offset))
            };
        }
    };
}

map_call!([mmap], off_t);
map_call!([mmap64], off64_t);

interpose! {
    [munmap](start: *mut c_void, len: size_t) -> c_int,
    if may_overlap(start.addr(), len) => |_| unlist(start, len);

    [mprotect](start: *mut c_void, len: size_t, protection: c_int) -> c_int,
    if may_overlap(start.addr(), len) => |_| unlist(start, len);

    [mremap](start: *mut c_void, len: size_t, new_len: size_t, flags: c_int; target: *mut c_void) -> *mut c_void,
    if true => |_| {
        if flags & libc::MREMAP_FIXED != 0 {
            unlist::<()>(target, new_len);
        }
        unlist(start, len)
    };
}
