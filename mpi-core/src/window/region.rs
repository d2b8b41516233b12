//! Memory of a window that this process can load and store: its own, or a mapping of a peer's.
#![allow(unsafe_code)]

use crate::address::Address;
use crate::error::Result;
use dev_mpi::{Buffer, Endpoint, Kind};
use kernel_sim::Rank;
use kernel_sim::memory::{Extent, SharedBytes, Sink, locate};
use kernel_sim::transport::Token;
use std::any::Any;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;

/// How a process of this node finds device memory with no transport: a process, a descriptor of
/// its, that file's inode, and an offset.
pub type Path = [u64; 4];

#[derive(Clone)]
pub struct Region {
    start: Address,
    len: usize,
    /// Keeps the bytes mapped.
    _owner: Rc<dyn Any>,
}

impl Region {
    /// # Safety
    /// The bytes can be read and written for as long as the result is used.
    pub unsafe fn lent(start: Address, len: usize) -> Self {
        Self {
            start,
            len,
            _owner: Rc::new(()),
        }
    }

    /// Bytes of any value. They are device memory, unless `ulimit -f` leaves no room for that.
    pub fn allocate(len: usize) -> Result<Self> {
        let (start, _owner): (_, Rc<dyn Any>) = if len == 0 {
            (Address::NULL, Rc::new(()))
        } else if let Ok(extent) = Extent::unzeroed(len) {
            (Address::of(extent.start().as_ptr()), Rc::new(extent))
        } else {
            let buffer = Buffer::new(Kind::Malloc, len);
            let mut buffer =
                buffer.map_err(|why| error!(NoMem, "cannot allocate {len} bytes: {why}"))?;
            (Address::of(buffer.sink().as_ptr()), Rc::new(buffer))
        };
        Ok(Self { start, len, _owner })
    }

    fn of(bytes: SharedBytes) -> Self {
        let (start, len) = (Address::of(bytes.sink().as_ptr()), bytes.size());
        Self {
            start,
            len,
            _owner: Rc::new(bytes),
        }
    }

    /// Lets `peers` [`map`](Self::map) it, if it is device memory.
    pub fn share(&self, endpoint: &mut Endpoint, peers: &[Rank]) -> Option<Token> {
        let (bytes, mut token) = (self.sink().source(), None);
        for &peer in peers.iter().filter(|_| self.len > 0) {
            token = Some(endpoint.port().one_sided(peer)?.share(peer, bytes)?);
        }
        token
    }

    /// The memory that `peer` has shared for a window.
    pub fn map(endpoint: &mut Endpoint, peer: Rank, token: Token, len: usize) -> Option<Self> {
        let token = Some(token).filter(|&it| it != Token::default())?;
        // SAFETY: the peer leaves it to us until the window is freed, which waits for this rank.
        unsafe { endpoint.port().one_sided(peer)?.map(peer, token, len) }.map(Self::of)
    }

    /// What lets a process [`open`](Self::open) it, if it is device memory.
    pub fn path(&self) -> Option<Path> {
        let extent = locate(self.sink().source())?;
        // SAFETY: whoever opens it keeps only this part.
        let file = unsafe { extent.segment().file() }?;
        let (descriptor, inode) = (file.as_raw_fd() as u64, file.metadata().ok()?.ino());
        let offset = extent.offset_in_segment(self.sink().source());
        Some([std::process::id().into(), descriptor, inode, offset as u64])
    }

    pub fn open([process, descriptor, inode, offset]: Path, len: usize) -> Option<Self> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        // In another namespace the number is another process's.
        std::fs::metadata(&path)
            .ok()
            .filter(|it| it.ino() == inode)?;
        let file = File::options().read(true).write(true).open(path).ok()?;
        (SharedBytes::map(&file).ok()?.part(offset as usize, len)).map(Self::of)
    }

    /// Says that peers may touch it after it is freed, so device memory is never used again.
    pub fn abandon(&self) {
        locate(self.sink().source()).inspect(|extent| extent.abandon());
    }

    #[inline(always)]
    pub fn start(&self) -> Address {
        self.start
    }

    #[inline(always)]
    pub fn sink(&self) -> Sink<'_> {
        // SAFETY: the owner keeps the bytes, and nobody has a reference to them.
        unsafe { Sink::new(self.start.bytes(self.len).sink().as_ptr(), self.len) }
    }

    /// Panics unless the bytes are inside.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        let start = Address::of(self.sink().part(offset, len).as_ptr());
        Self {
            start,
            len,
            ..self.clone()
        }
    }

    /// Panics unless it is inside and aligned.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        let word = self.sink().part(offset, 4).as_ptr().cast::<AtomicU32>();
        assert!(word.is_aligned());
        // SAFETY: it was just checked, any bits are an integer, and an atomic allows for a race.
        unsafe { &*word }
    }
}
