//! Registered memory. A card reaches only what is registered, and each type here ends its
//! registration before it lets go of its memory.
#![allow(unsafe_code)]

use super::abi::*;
use super::device::Device;
use super::library::Handle;
use super::{BODY, Error, Result};
use kernel_sim::memory::{Buffer, Extent, Kind, Source, locate};
use kernel_sim::queue_pair::{Access, Region};
use kernel_sim::transport::Transfer;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// Ordinary memory shorter than this is cheaper to copy than to register and release.
const WORTH_REGISTERING: usize = 512 << 10;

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
            // Unlike `ibv_reg_mr`, it leaves out relaxed ordering where the kernel lacks it.
            let (register, address) = (library.ibv_reg_mr_iova2, start.addr() as u64);
            let region = register(device.domain.raw(), start, len.max(1), address, access);
            Handle::new("register memory", region, library.ibv_dereg_mr)?
        };
        let _device = device.clone();
        Ok(Self { region, _device })
    }

    #[inline]
    fn span(&self, bytes: Source) -> ibv_sge {
        ibv_sge {
            addr: bytes.as_ptr().expose_provenance() as u64,
            length: bytes.len().try_into().expect("no card moves 4 GiB at once"),
            // SAFETY: the region is live.
            lkey: unsafe { (*self.region.raw()).lkey },
        }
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
    pub fn new(
        device: &Arc<Device>,
        region: Region,
        access: Access,
        is_relaxed: bool,
    ) -> Result<Self> {
        let ordering = if is_relaxed {
            IBV_ACCESS_RELAXED_ORDERING
        } else {
            0
        };
        let access = IBV_ACCESS_LOCAL_WRITE
            | ordering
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
    pub fn span(&self, offset: usize, len: usize) -> Option<ibv_sge> {
        let bytes = || self.region.source().part(offset, len);
        (self.region.holds(offset, len)).then(|| self.registration.span(bytes()))
    }

    pub fn remote(&self) -> Remote {
        self.registration.remote(self.region.source().as_ptr())
    }
}

/// The transport's own registered memory.
pub struct Pinned {
    registration: Registration,
    buffer: Buffer,
}

impl Pinned {
    pub fn new(device: &Arc<Device>, len: usize) -> Result<Self> {
        // Device memory is shared, so a fork cannot take its pages from under the card.
        let failure = |error| Error(format!("cannot allocate memory: {error}"));
        let mut buffer = Buffer::new(Kind::Device, len).map_err(failure)?;
        let (start, access) = (buffer.sink().as_ptr(), IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: we keep the buffer, and whoever posts work that writes to it lends no slice.
        let registration = unsafe { Registration::new(device, start, len, access)? };
        Ok(Self {
            registration,
            buffer,
        })
    }

    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> ibv_sge {
        self.registration.span(self.source().part(offset, len))
    }

    #[inline]
    pub fn source(&self) -> Source<'_> {
        self.buffer.source()
    }

    #[inline]
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        let start = self.buffer.sink().part(offset, len).as_ptr();
        // SAFETY: they are inside the buffer. A slice of all of it would cover the card's bytes.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

/// Why a transfer's bytes are not registered. Its offer has this number in place of an address.
#[derive(Clone, Copy, Debug)]
pub enum Unregistered {
    /// They are chunks, or cheaper or safer to copy.
    ByChoice = 0,
    /// The kernel or the card refused.
    Refused = 1,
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
    pub fn span(&self, offset: usize, len: usize) -> ibv_sge {
        let registration = self.registration.as_ref().expect("it is registered");
        registration.span(self.bytes().part(offset, len))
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
}

impl Registry {
    pub fn new(device: Arc<Device>) -> Self {
        let extents = BTreeMap::new();
        Self { extents, device }
    }

    /// `access` is what a source or a sink needs.
    pub fn hold(&mut self, transfer: Transfer, access: u32) -> Held {
        let bytes = transfer.payload.source();
        let bytes = bytes.map_or(Source::from(&[]), |all| all.part(0, transfer.len as usize));
        // What fits in one frame never pins a page, however many such offers wait.
        let is_long = bytes.len() > BODY;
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
