//! Which of the process's descriptors are ours.
//!
//! Each is also a real descriptor, so the kernel hands out the numbers, and keeps flags and offsets.

use nix::libc::{self, c_int};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU16};

/// Linux's default bound on a descriptor's number. Only the pages that hold an entry are memory.
pub const LEN: usize = 1 << 20;

/// How a packed entry says that it is an open.
const MPI: u8 = 1;

static TABLE: [AtomicU16; LEN] = [const { AtomicU16::new(0) }; LEN];
static HIGHEST: AtomicI32 = AtomicI32::new(-1);

/// What a descriptor leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    /// The open of `mpi` with this number.
    Mpi(u8),
    /// `mpi` with no open of this process behind it: a path, or a descriptor from before a `fork`
    /// or an `exec`.
    Inherited,
    /// The clock.
    Bintime,
    /// The settings.
    Ctl,
    /// The totals, and the last error.
    Status,
    /// `/dev/devmpi`.
    Directory,
    /// One of the library's own, which the program can neither close nor replace.
    Kept,
}

/// The directory that holds the [`FILES`].
pub const DIRECTORY: &str = "/dev/devmpi";

/// The device's files, by name.
pub const FILES: [(&str, File); 4] = [
    ("mpi", File::Inherited),
    ("bintime", File::Bintime),
    ("ctl", File::Ctl),
    ("status", File::Status),
];

impl File {
    /// The one of the [`FILES`] that has this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        (FILES.iter().find(|it| it.0.as_bytes() == name)).map(|it| it.1)
    }

    /// Its name among the [`FILES`].
    pub fn name(self) -> Option<&'static str> {
        let file = match self {
            Self::Mpi(_) => Self::Inherited,
            other => other,
        };
        FILES.iter().find(|it| it.1 == file).map(|it| it.0)
    }

    /// Whether `/dev` itself has it too.
    pub fn is_in_dev(self) -> bool {
        matches!(self, Self::Inherited | Self::Bintime)
    }
}

/// One descriptor of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What it leads to.
    pub file: File,
    /// Whether it was opened for reading.
    pub reads: bool,
    /// Whether it was opened for writing.
    pub writes: bool,
}

impl Entry {
    /// For a descriptor that was opened with `flags`.
    pub fn new(file: File, flags: c_int) -> Self {
        let access = flags & (libc::O_ACCMODE | libc::O_PATH);
        Self {
            file,
            reads: matches!(access, libc::O_RDONLY | libc::O_RDWR),
            writes: matches!(access, libc::O_WRONLY | libc::O_RDWR),
        }
    }

    fn pack(self) -> u16 {
        let (kind, number) = match self.file {
            File::Mpi(number) => (MPI, number),
            File::Inherited => (2, 0),
            File::Bintime => (3, 0),
            File::Ctl => (4, 0),
            File::Status => (5, 0),
            File::Directory => (6, 0),
            File::Kept => (7, 0),
        };
        let kind = kind << 2 | u8::from(self.reads) << 1 | u8::from(self.writes);
        u16::from_le_bytes([kind, number])
    }

    #[inline]
    fn unpack(packed: u16) -> Option<Self> {
        let [kind, number] = packed.to_le_bytes();
        let file = match kind >> 2 {
            MPI => File::Mpi(number),
            2 => File::Inherited,
            3 => File::Bintime,
            4 => File::Ctl,
            5 => File::Status,
            6 => File::Directory,
            7 => File::Kept,
            _ => return None,
        };
        Some(Self {
            file,
            reads: kind & 2 != 0,
            writes: kind & 1 != 0,
        })
    }
}

/// The one comparison that other descriptors cost. A number outside the table wraps round, and is
/// then told apart by [`get`].
#[inline(always)]
pub fn may_hold(descriptor: c_int) -> bool {
    TABLE[descriptor as usize % LEN].load(Relaxed) != 0
}

/// The entry, if the descriptor is ours.
#[inline]
pub fn get(descriptor: c_int) -> Option<Entry> {
    Entry::unpack(TABLE.get(descriptor as usize)?.load(Acquire))
}

/// The number of the open, if a write to the descriptor is a command.
#[inline(always)]
pub fn open_for_writing(descriptor: c_int) -> Option<u8> {
    const READS: u8 = 2;
    let [kind, number] = TABLE.get(descriptor as usize)?.load(Acquire).to_le_bytes();
    (kind & !READS == MPI << 2 | 1).then_some(number)
}

/// The file, if the descriptor is ours.
pub fn file(descriptor: c_int) -> Option<File> {
    get(descriptor).map(|entry| entry.file)
}

/// Returns what was there. A number outside the table stays an ordinary descriptor.
pub fn replace(descriptor: c_int, entry: Option<Entry>) -> Option<Entry> {
    let place = TABLE.get(descriptor as usize)?;
    HIGHEST.fetch_max(descriptor, Relaxed);
    Entry::unpack(place.swap(entry.map_or(0, Entry::pack), AcqRel))
}

/// Every entry, in order.
pub fn entries() -> impl Iterator<Item = (c_int, Entry)> {
    (0..=HIGHEST.load(Relaxed)).filter_map(|descriptor| Some((descriptor, get(descriptor)?)))
}
