//! Registered memory. A card reaches only what is registered, and each type here ends its
//! registration before it lets go of its memory.
#![allow(unsafe_code)]

use super::abi::*;
use super::device::Device;
use super::library::Handle;
use super::{Error, Result};
use kernel_sim::memory::{Buffer, Extent, Kind, Source, locate};
use kernel_sim::queue_pair::{Access, Region};
use kernel_sim::transport::Transfer;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

/// Ordinary memory shorter than this is cheaper to copy than to register and release.
const WORTH_REGISTERING: usize = 512 << 10;

/// Registered bytes, as work names them.
#[derive(Clone, Copy)]
pub struct Span<'a>(ibv_sge, PhantomData<&'a Registration>);

impl Span<'_> {
    #[inline]
    pub fn entry(self) -> ibv_sge {
        self.0
    }
}

/// A byte of a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    /// The byte `offset` further on. The peer's card checks it.
    #[inline]
    pub fn at(self, offset: u64) -> Self {
        let address = self.address.wrapping_add(offset);
        Self { address, ..self }
    }
}

struct Registration {
    region: Handle<ibv_mr>,
    _device: Arc<Device>,
}

impl Registration {
    /// # Safety
    /// The bytes may be read, and written if `access` allows, whenever work names them.
    unsafe fn new(device: &Arc<Device>, start: *mut u8, len: usize, access: u32) -> Result<Self> {
        let library = device.library;
        // SAFETY: the caller vouches for the bytes, and the domain outlives the region.
        let region = unsafe {
            let region = (library.ibv_reg_mr)(device.domain.raw(), start, len.max(1), access);
            Handle::new("register memory", region, library.ibv_dereg_mr)?
        };
        let _device = device.clone();
        Ok(Self { region, _device })
    }

    #[inline]
    fn span(&self, start: *const u8, len: usize) -> Span<'_> {
        let entry = ibv_sge {
            addr: start.expose_provenance() as u64,
            length: len.try_into().expect("no card moves 4 GiB at once"),
            // SAFETY: the region is live.
            lkey: unsafe { (*self.region.raw()).lkey },
        };
        Span(entry, PhantomData)
    }

    fn remote(&self, start: *const u8) -> Remote {
        Remote {
            address: start.expose_provenance() as u64,
            // SAFETY: the region is live.
            key: unsafe { (*self.region.raw()).rkey },
        }
    }
}

/// A tool's region, registered.
pub struct Exposed {
    registration: Registration,
    region: Region,
}

impl Exposed {
    pub fn new(device: &Arc<Device>, region: Region, access: Access) -> Result<Self> {
        let access = IBV_ACCESS_LOCAL_WRITE
            | match access {
                Access::Local => 0,
                Access::Read => IBV_ACCESS_REMOTE_READ,
                Access::Write => IBV_ACCESS_REMOTE_WRITE,
                Access::All => IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
            };
        let start = region.sink().as_ptr();
        // SAFETY: a region may change at any time, and we keep it.
        let registration = unsafe { Registration::new(device, start, region.size(), access)? };
        Ok(Self {
            registration,
            region,
        })
    }

    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> Option<Span<'_>> {
        let start = || self.region.source().part(offset, len).as_ptr();
        (self.region.holds(offset, len)).then(|| self.registration.span(start(), len))
    }

    pub fn remote(&self) -> Remote {
        self.registration.remote(self.region.source().as_ptr())
    }
}

/// The transport's own registered memory. A range belongs to the card from its post to its
/// completion, and to us otherwise.
pub struct Pinned {
    registration: Registration,
    bytes: NonNull<[u8]>,
    _owner: Buffer,
}

// SAFETY: the pointer is into the buffer, which moves with it.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(device: &Arc<Device>, len: usize) -> Result<Self> {
        // Device memory is shared, so a fork cannot take its pages from under the card.
        let owner = Buffer::new(Kind::Device, len);
        let mut owner = owner.map_err(|error| Error(format!("cannot allocate memory: {error}")))?;
        let (bytes, access) = (NonNull::from(&mut *owner), IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: we keep the buffer, and only posted receives write to it.
        let registration =
            unsafe { Registration::new(device, bytes.cast().as_ptr(), len, access)? };
        Ok(Self {
            registration,
            bytes,
            _owner: owner,
        })
    }

    #[inline]
    fn at(&self, range: Range<usize>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.bytes.len());
        // SAFETY: just checked.
        let start = unsafe { self.bytes.cast::<u8>().add(range.start) };
        NonNull::slice_from_raw_parts(start, range.len())
    }

    #[inline]
    pub fn span(&self, range: Range<usize>) -> Span<'_> {
        let bytes = self.at(range);
        self.registration.span(bytes.cast().as_ptr(), bytes.len())
    }

    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: no receive is posted on a range that is ours.
        unsafe { self.at(range).as_ref() }
    }

    #[inline]
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { self.at(range).as_mut() }
    }
}

/// Why a transfer's bytes are not registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unregistered {
    /// They are chunks, or cheaper or safer to copy.
    ByChoice,
    /// The kernel or the card refused.
    Refused,
}

type Attempt = Result<Arc<Registration>, Unregistered>;

/// A transfer, with its bytes registered if they can and should be.
pub struct Held {
    registration: Attempt,
    transfer: Transfer,
}

impl Held {
    pub fn len(&self) -> u64 {
        self.transfer.len
    }

    /// Where a peer's card finds the bytes.
    pub fn remote(&self) -> Result<Remote, Unregistered> {
        let registration = self.registration.as_ref().map_err(|&why| why)?;
        Ok(registration.remote(self.bytes().as_ptr()))
    }

    /// Panics unless the bytes are registered.
    pub fn span(&self, range: Range<usize>) -> Span<'_> {
        let (registration, bytes) = (
            self.registration.as_ref(),
            self.bytes().part(range.start, range.len()),
        );
        (registration.expect("it is registered")).span(bytes.as_ptr(), bytes.len())
    }

    fn bytes(&self) -> Source<'_> {
        self.transfer.payload.source().expect("it is registered")
    }

    /// Gives the transfer back, once no work names it or its queue pair is destroyed.
    pub fn release(self) -> Transfer {
        self.transfer
    }
}

/// Registers transfers: device memory once, and ordinary memory each time, because the program may
/// have freed it and mapped other pages at its address.
pub struct Registry {
    /// By the extent's own address, which the weak reference keeps from being reused.
    extents: BTreeMap<usize, (Attempt, Weak<Extent>)>,
    device: Arc<Device>,
    /// What fits in one frame never pins a page, however many such offers wait.
    frame_bytes: usize,
}

impl Registry {
    pub fn new(device: Arc<Device>, frame_bytes: usize) -> Self {
        Self {
            extents: BTreeMap::new(),
            device,
            frame_bytes,
        }
    }

    pub fn source(&mut self, transfer: Transfer) -> Held {
        self.hold(transfer, IBV_ACCESS_REMOTE_READ)
    }

    pub fn sink(&mut self, transfer: Transfer) -> Held {
        self.hold(transfer, IBV_ACCESS_LOCAL_WRITE)
    }

    fn hold(&mut self, transfer: Transfer, access: u32) -> Held {
        let bytes = transfer.payload.source();
        let bytes = bytes.map_or(Source::from(&[]), |all| all.part(0, transfer.len as usize));
        let is_long = bytes.len() > self.frame_bytes;
        let registration = match is_long.then(|| locate(bytes)).flatten() {
            Some(extent) => self.once(&extent),
            None if bytes.len() < WORTH_REGISTERING || !self.device.survives_fork => {
                Err(Unregistered::ByChoice)
            }
            None => self.register(bytes.as_ptr().cast_mut(), bytes.len(), access),
        };
        Held {
            registration,
            transfer,
        }
    }

    fn once(&mut self, extent: &Arc<Extent>) -> Attempt {
        let key = Arc::as_ptr(extent).addr();
        if let Some((known, _)) = self.extents.get(&key) {
            return known.clone();
        }
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
        let register = |this: &Self| this.register(extent.start().as_ptr(), extent.size(), access);
        let attempt = register(self).or_else(|_| {
            self.sweep();
            register(self)
        });
        (self.extents).insert(key, (attempt.clone(), Arc::downgrade(extent)));
        attempt
    }

    fn register(&self, start: *mut u8, len: usize, access: u32) -> Attempt {
        // SAFETY: work names these bytes only through a `Held`, which owns them meanwhile.
        let registration = unsafe { Registration::new(&self.device, start, len, access) };
        registration
            .map(Arc::new)
            .map_err(|_| Unregistered::Refused)
    }

    /// Unpins the device memory that has been freed.
    pub fn sweep(&mut self) {
        (self.extents).retain(|_, (_, extent)| extent.strong_count() > 0);
    }
}
