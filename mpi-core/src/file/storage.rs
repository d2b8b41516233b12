//! One rank's descriptor of a file: whole reads and writes, and data sieving.
//!
//! *Sieving* moves many small pieces by way of one long read. A sieved write also writes back the
//! gaps between its pieces, so where sieves are possible every writer locks what it writes.

use super::failure::of_system;
use super::locks::{EVERYTHING, Lockable, Locked, Purpose};
use crate::datatype::{Data, Stride};
use crate::engine::{Mpi, Scratch};
use crate::error::{Error, Result};
use kernel_sim::descriptor::Private;
use kernel_sim::memory::{Sink, Source, read_file, write_file};
use libc::off_t;
use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::fstatfs;
use std::cell::{Cell, OnceCell};
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A read costs about as much as copying so many bytes, and a write several times more.
const CALL_BYTES: u64 = 4 << 10;
/// A sieve of this length stays in a core's own cache.
const MIN_WINDOW: u64 = 256 << 10;
const MAX_WINDOW: u64 = 16 << 20;

/// NFS, CIFS and SMB2, by `statfs`. Their nodes see each other's writes only under a lock.
const CACHED_BY_NODE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
/// ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlays, whose writers are all on this node. A shared
/// file system may be mounted so that a lock holds only on its own node, and `statfs` does not say.
const LOCAL: [u32; 7] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0x0102_1994,
    0x794c_7630,
];

/// Which way data goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

pub struct Storage {
    mpi: Mpi,
    file: Lockable,
    pub path: PathBuf,
    /// Where it really is. Ranks may reach it through different links.
    pub directory: PathBuf,
    /// The most bytes of the file to sieve at once.
    pub window: u64,
    is_cached_by_node: bool,
    /// Whether any writer of the file may sieve.
    has_sieves: bool,
    can_read: bool,
    /// `RLIMIT_FSIZE`, past which the kernel would end the process with `SIGXFSZ`.
    limit: Cell<u64>,
    is_dirty: Cell<bool>,
    /// Why a sync failed. The kernel drops the data and tells of that once, so a retry would succeed.
    loss: OnceCell<Error>,
}

fn size_limit() -> u64 {
    #[allow(clippy::useless_conversion, reason = "it is narrower on some machines")]
    match getrlimit(Resource::RLIMIT_FSIZE) {
        Ok((limit, _)) if limit != libc::RLIM_INFINITY => limit.into(),
        _ => u64::MAX,
    }
}

/// The bytes from the first of `strides` to the last.
pub fn span_of<'a>(strides: impl IntoIterator<Item = &'a Stride>) -> Range<u64> {
    let spans = (strides.into_iter()).map(|it| it.offset as u64..it.offset as u64 + it.span());
    let span = spans.reduce(|all, more| all.start.min(more.start)..all.end.max(more.end));
    span.unwrap_or_default()
}

/// Whether moving the first `len` bytes of a window costs less than a call for each run.
pub fn pays_to_sieve<'a>(len: u64, strides: impl IntoIterator<Item = &'a Stride>) -> bool {
    let costs = strides
        .into_iter()
        .map(|it| it.count * (it.len + CALL_BYTES));
    len + CALL_BYTES < costs.sum()
}

/// The offset and the bytes of each run.
fn runs<'a>(
    start: u64,
    strides: &[Stride],
    packed: Sink<'a>,
) -> impl Iterator<Item = (u64, Sink<'a>)> {
    let runs = strides
        .iter()
        .flat_map(|it| it.offsets().map(|at| (at as u64, it.len as usize)));
    runs.scan(0, move |done, (offset, len)| {
        *done += len;
        Some((start + offset, packed.part(*done - len, len)))
    })
}

impl Storage {
    /// A file that is to be written is also opened for reading if it can be, for locks and sieving.
    pub fn open(mpi: Mpi, path: &Path, options: &OpenOptions) -> Result<Self> {
        let open = || {
            let (file, can_read) = match Private::new(|| options.clone().read(true).open(path)) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    (Private::new(|| options.open(path))?, false)
                }
                file => (file?, true),
            };
            let (metadata, system) = (file.metadata()?, fstatfs(&file)?.filesystem_type().0 as u32);
            if metadata.is_dir() {
                return Err(io::Error::from(Errno::EISDIR));
            }
            let path = std::path::absolute(path)?;
            let mut directory = path.canonicalize().unwrap_or(path.clone());
            directory.pop();
            Ok(Self {
                mpi,
                file: Lockable::new(file),
                path,
                directory,
                window: metadata.blksize().clamp(MIN_WINDOW, MAX_WINDOW),
                is_cached_by_node: CACHED_BY_NODE.contains(&system),
                has_sieves: LOCAL.contains(&system) && metadata.is_file(),
                can_read,
                limit: Cell::new(size_limit()),
                is_dirty: Cell::new(false),
                loss: OnceCell::new(),
            })
        };
        open().map_err(|error| of_system("open", path, error))
    }

    /// Waits for a lock.
    pub fn lock(&self, direction: Direction, bytes: Range<u64>) -> Result<Locked<'_>> {
        let purpose = if direction == Direction::Read {
            Purpose::Read
        } else {
            Purpose::Write
        };
        let locked = self
            .file
            .lock(purpose, bytes)
            .map_err(|it| of_system("lock", &self.path, it))?;
        ensure!(
            locked.is_firm(),
            Io,
            "cannot lock {:?} for a write: the program holds a shared lock there",
            self.path
        );
        Ok(locked)
    }

    /// Locks the bytes if this node could otherwise hold on to an old or a new copy of them.
    fn lock_if_cached(
        &self,
        direction: Direction,
        bytes: Range<u64>,
    ) -> Result<Option<Locked<'_>>> {
        self.is_cached_by_node
            .then(|| self.lock(direction, bytes))
            .transpose()
    }

    /// Notes any change that the program has made to its limit on the size of files.
    pub fn renew_limit(&self) {
        self.limit.set(size_limit());
    }

    /// Keeps sieves off the bytes during `write`, which is told whether it may sieve them itself.
    /// Where locks fail, nobody sieves.
    fn guarded(&self, bytes: Range<u64>, write: impl Fn(bool) -> Result) -> Result {
        let _lock = self.lock_if_cached(Direction::Write, bytes.clone())?;
        loop {
            let guard = self
                .has_sieves
                .then(|| self.file.lock(Purpose::Guard, bytes.clone()));
            let Some(Ok(guard)) = guard else {
                return write(false);
            };
            write(guard.is_firm())?;
            // Otherwise a sieve may have undone it.
            if guard.has_held() {
                return Ok(());
            }
        }
    }

    /// Fills `into`, up to the end of the file. Returns how many bytes came.
    pub fn read(&self, offset: u64, into: Sink) -> Result<usize> {
        let (len, mut done) = (into.source().len(), 0);
        let _lock = self.lock_if_cached(Direction::Read, offset..offset + len as u64)?;
        while done < len {
            match read_file(
                self.file.as_fd(),
                offset + done as u64,
                into.part(done, len - done),
            ) {
                Ok(0) => break,
                Ok(more) => done += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(of_system("read", &self.path, error)),
            }
        }
        Ok(done)
    }

    /// The same, with zeros for what lies past the end.
    pub fn read_padded(&self, offset: u64, into: &mut [u8]) -> Result {
        let len = self.read(offset, (&mut *into).into())?;
        into[len..].fill(0);
        Ok(())
    }

    /// Notes that the file is about to change, up to `end`.
    fn begin_change(&self, end: u64) -> io::Result<()> {
        if end > self.limit.get() {
            self.renew_limit();
        }
        self.is_dirty.set(true);
        if end <= self.limit.get() {
            Ok(())
        } else {
            Err(Errno::EFBIG.into())
        }
    }

    /// Writes all of `from`, or fails.
    pub fn write(&self, offset: u64, from: Source) -> Result {
        let end = offset + from.len() as u64;
        let write = || {
            let mut done = 0;
            self.begin_change(end)?;
            while done < from.len() {
                let rest = from.part(done, from.len() - done);
                match write_file(self.file.as_fd(), offset + done as u64, rest) {
                    Ok(0) => return Err(ErrorKind::WriteZero.into()),
                    Ok(more) if more == rest.len() => done += more,
                    // The program may have lowered its limit.
                    Ok(more) => {
                        self.renew_limit();
                        self.begin_change(end)?;
                        done += more;
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            io::Result::Ok(())
        };
        self.guarded(offset..end, |_| {
            write().map_err(|error| of_system("write", &self.path, error))
        })
    }

    /// Reads the runs of a window that begins at `start`. Returns how many bytes came before the
    /// end of the file.
    pub fn read_strides(&self, start: u64, strides: &[Stride], packed: Sink) -> Result<usize> {
        let (len, mut done) = (span_of(strides).end, 0);
        if pays_to_sieve(len, strides) {
            let mut image = Scratch::new(self.mpi, len as usize);
            if self.read(start, image.bytes().into())? as u64 == len {
                Data::of(image.bytes()).gather(strides, packed);
                return Ok(packed.source().len());
            }
        }
        for (offset, run) in runs(start, strides, packed) {
            let more = self.read(offset, run)?;
            done += more;
            if more < run.source().len() {
                break;
            }
        }
        Ok(done)
    }

    /// Writes the runs of a window that begins at `start`, with the first of them.
    pub fn write_strides(&self, start: u64, strides: &[Stride], packed: Sink) -> Result {
        let len = span_of(strides).end;
        self.guarded(start..start + len, |may_sieve| {
            if may_sieve && self.can_read && pays_to_sieve(len, strides) {
                let mut image = Scratch::new(self.mpi, len as usize);
                self.read_padded(start, image.bytes())?;
                Data::of(image.bytes()).scatter(strides, packed.source());
                return self.write(start, (&*image.bytes()).into());
            }
            runs(start, strides, packed)
                .try_for_each(|(offset, run)| self.write(offset, run.source()))
        })
    }

    pub fn size(&self) -> Result<u64> {
        let _lock = self.lock_if_cached(Direction::Read, EVERYTHING)?;
        let metadata = self.file.metadata();
        Ok(metadata
            .map_err(|it| of_system("measure", &self.path, it))?
            .len())
    }

    pub fn set_size(&self, size: u64) -> Result {
        let result = self
            .begin_change(size)
            .and_then(|()| self.file.set_len(size));
        result.map_err(|error| of_system("resize", &self.path, error))
    }

    pub fn preallocate(&self, size: u64) -> Result {
        let result = self
            .begin_change(size)
            .and_then(|()| match off_t::try_from(size) {
                Ok(0) => Ok(()),
                Ok(size) => Ok(posix_fallocate(&*self.file, 0, size)?),
                Err(_) => Err(Errno::EFBIG.into()),
            });
        result.map_err(|error| of_system("preallocate", &self.path, error))
    }

    /// Waits until this rank's writes are on the disk.
    pub fn sync(&self) -> Result {
        if self.is_dirty.take()
            && let Err(error) = self.file.sync_data()
            // A device such as /dev/null has nothing to flush.
            && error.kind() != ErrorKind::InvalidInput
        {
            _ = self.loss.set(of_system("sync", &self.path, error));
        }
        self.loss.get().cloned().map_or(Ok(()), Err)
    }
}
