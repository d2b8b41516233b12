//! Registered memory. A card reaches only what is registered, and each type here ends its
//! registration before it lets go of its memory.
#![allow(unsafe_code)]

use super::abi::*;
use super::device::Device;
use super::library::Handle;
use super::{Error, Result};
use kernel_sim::descriptor::above_stdio;
use kernel_sim::memory::{Buffer, Kind, Source};
use kernel_sim::queue_pair::{Access, Region};
use nix::sys::resource::{Resource, getrlimit};
use std::sync::Arc;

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

pub struct Registration {
    region: Handle<ibv_mr>,
    _device: Arc<Device>,
}

impl Registration {
    /// # Safety
    /// The bytes may be read, and written if `access` allows, whenever work names them.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *mut u8,
        len: usize,
        access: u32,
    ) -> Result<Self> {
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
    pub fn span(&self, bytes: Source) -> ibv_sge {
        ibv_sge {
            addr: bytes.as_ptr().expose_provenance() as u64,
            length: bytes.len().try_into().expect("no card moves 4 GiB at once"),
            // SAFETY: the region is live.
            lkey: unsafe { (*self.region.raw()).lkey },
        }
    }

    pub fn remote(&self, start: *const u8) -> Remote {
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
    /// `manner` has the flags that say how the card reaches it.
    pub fn new(device: &Arc<Device>, region: Region, access: Access, manner: u32) -> Result<Self> {
        let access = IBV_ACCESS_LOCAL_WRITE
            | manner
            | match access {
                Access::Local => 0,
                Access::Read => IBV_ACCESS_REMOTE_READ,
                Access::Write => IBV_ACCESS_REMOTE_WRITE,
                Access::All => {
                    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | device.atomic_access()
                }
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
    /// `access` is what a peer may do. Only a completion may tell us that bytes have come.
    pub fn new(device: &Arc<Device>, len: usize, access: u32) -> Result<Self> {
        // Device memory is shared, so a fork cannot take its pages from under the card.
        let failure = |error| Error(format!("cannot allocate memory: {error}"));
        let mut buffer = Buffer::new(Kind::Device, len).map_err(failure)?;
        let start = buffer.sink().as_ptr();
        let access = access | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;
        // SAFETY: we keep the buffer, and whoever posts work that writes to it lends no slice.
        let registration = unsafe { Registration::new(device, start, len, access)? };
        Ok(Self {
            registration,
            buffer,
        })
    }

    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> ibv_sge {
        self.registration
            .span(self.buffer.source().part(offset, len))
    }

    pub fn remote(&self) -> Remote {
        self.registration.remote(self.buffer.source().as_ptr())
    }

    /// # Safety
    /// The card does not write to these bytes while they are lent.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        let start = self.buffer.source().part(offset, len).as_ptr();
        // SAFETY: they are inside the buffer, and the caller promises the rest.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        let start = self.buffer.sink().part(offset, len).as_ptr();
        // SAFETY: they are inside the buffer. A slice of all of it would cover the card's bytes.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

/// How much memory this process may lock.
pub fn lockable_bytes() -> usize {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    // Containers often have this capability and a tiny limit, which the kernel then ignores.
    let status = above_stdio(|| std::fs::read_to_string("/proc/self/status")).unwrap_or_default();
    let capabilities = status.lines().find_map(|it| it.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        _ if capabilities.is_some_and(|it| it & CAP_IPC_LOCK != 0) => usize::MAX,
        limits => limits.map_or(0, |(limit, _)| limit.try_into().unwrap_or(usize::MAX)),
    }
}
