//! The process image that opened a file, and whether a later writer is still that image.
//!
//! A thread that waits for the answer to a FUSE request cannot end, even if it is killed, and its
//! process cannot finish an `exec`. So what is checked here holds until the request is answered.

use super::{User, yama_obstacle};
use crate::memory::read_process;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

/// The size of a 64-bit ELF program header, which the kernel tells each such program.
const WIDE_PROGRAM_HEADER: u64 = 56;
/// How many random bytes the kernel gives each new image.
const MARK_BYTES: usize = 16;

/// The thread behind a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    /// 0 if it lies outside the server's pid namespace.
    pub thread: u32,
    pub user: User,
    pub group: u32,
}

/// Why a process cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Its id means nothing here.
    #[error("the program is outside the server's pid namespace: use devmpi exec beside it")]
    Invisible,
    /// Its memory may hold what its user is not meant to reach.
    #[error("the program is setuid, has changed its credentials or is not dumpable")]
    Privileged,
    /// The kernel keeps us out.
    #[error("{}", yama_obstacle().unwrap_or(format!("cannot reach the program's memory: {_0}")))]
    Unreachable(#[from] io::Error),
}

/// One process image, with the credentials that it opened a file under.
#[derive(Debug)]
pub struct Client {
    opener: Caller,
    /// Its directory in `/proc`, which never comes to mean a later process with the same id.
    directory: File,
    /// Reads as empty once the image is gone. Never written: that would ignore page protection.
    image: File,
    /// Where the image has its random bytes.
    mark: u64,
    pub(super) maps: File,
    is_wide: bool,
}

impl Client {
    pub(super) fn new(opener: Caller) -> Result<Self, ClientError> {
        let thread = |name| format!("/proc/{}/{name}", opener.thread);
        if opener.thread == 0 {
            return Err(ClientError::Invisible);
        }
        let status = fs::read(thread("status"))?;
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
        let process = process.ok_or(ClientError::Invisible)?.trim();
        let directory = File::open(format!("/proc/{process}"))?;
        if !holds_thread(&directory, opener) {
            return Err(ClientError::Privileged);
        }
        let vector = fs::read(thread("auxv"))?;
        let wide = |key| auxiliary(&vector, u64::from_ne_bytes, key);
        let is_wide = wide(libc::AT_PHENT as _) == Some(WIDE_PROGRAM_HEADER);
        let mark = match is_wide {
            true => wide(libc::AT_RANDOM as _),
            false => auxiliary(&vector, u32::from_ne_bytes, libc::AT_RANDOM as _).map(u64::from),
        };
        Ok(Self {
            opener,
            directory,
            image: File::open(thread("mem"))?,
            maps: File::open(thread("maps"))?,
            mark: mark.unwrap_or(0),
            is_wide,
        })
    }

    /// Whether it is a 64-bit program.
    pub fn is_wide(&self) -> bool {
        self.is_wide
    }

    /// Whether `caller` is a thread of this image, with the opener's credentials.
    pub(super) fn is(&self, caller: Caller) -> bool {
        (caller.user, caller.group) == (self.opener.user, self.opener.group)
            && holds_thread(&self.directory, caller)
            && self.is_image_of(caller.thread)
    }

    /// An image outlives an `exec` if another process shares it, as after `vfork`. So it must both
    /// be there and have the thread's random bytes. What cannot be read stays zero on both sides.
    fn is_image_of(&self, thread: u32) -> bool {
        let (mut openers, mut writers) = ([0; MARK_BYTES], [0; MARK_BYTES]);
        let (thread, into) = (Pid::from_raw(thread as i32), &mut writers[..]);
        let _ = read_process(thread, self.mark as usize, into.into());
        !matches!(self.image.read_at(&mut openers, self.mark), Ok(0)) && openers == writers
    }
}

/// The value for `key` in an auxiliary vector, whose words `word` decodes.
fn auxiliary<const N: usize, W: PartialEq>(
    vector: &[u8],
    word: fn([u8; N]) -> W,
    key: W,
) -> Option<W> {
    let mut entries = vector.as_chunks().0.as_chunks().0.iter();
    entries.find_map(|&[name, value]| (word(name) == key).then(|| word(value)))
}

/// Whether the process has this thread, and the thread's user may debug it. The kernel gives root
/// the files of a process that gained or dropped privileges.
fn holds_thread(directory: &File, caller: Caller) -> bool {
    let memory = format!("task/{}/mem", caller.thread);
    fstatat(directory, memory.as_str(), AtFlags::empty())
        .is_ok_and(|file| (file.st_uid, file.st_gid) == (caller.user, caller.group))
}
