//! An open domain, and memory that is registered with it.
#![allow(unsafe_code)]

use crate::Result;
use crate::abi::*;
use crate::library::Info;
use kernel_sim::memory::Source;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Calls a method of an object, as the headers' inline functions do.
macro_rules! call {
    ($object:expr, $type:ident.$table:ident.$method:ident($($argument:expr),*)) => {
        ((*(*$object.0.cast::<$type>()).$table).$method)($object.0, $($argument),*)
    };
}
pub(crate) use call;

/// An object of the library's, closed on drop. Its owner declares it before what it depends on.
pub struct Object(pub Fid);

// SAFETY: all of a domain's objects belong to one transport, which one thread uses at a time. That
// is what `FI_THREAD_DOMAIN` asks.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    /// If `open` succeeds, it has stored an object that is ours to close.
    pub unsafe fn new(
        info: &Info,
        what: &str,
        open: impl FnOnce(*mut Fid) -> c_int,
    ) -> Result<Self> {
        let mut object = null_mut();
        info.library.check(what, open(&mut object))?;
        Ok(Self(object))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { call!(self, fid.ops.close()) };
    }
}

pub struct Domain {
    pub object: Object,
    pub fabric: Object,
    pub info: Info,
    /// Keys that we choose are hashes of this count, so that a stranger cannot guess them.
    registrations: AtomicUsize,
    hasher: RandomState,
}

impl Domain {
    pub fn open(info: Info) -> Result<Arc<Self>> {
        // SAFETY: the calls are as fi_fabric(3) and fi_domain(3) have them.
        unsafe {
            let fabric = Object::new(&info, "open its fabric", |fabric| {
                (info.library.fabric)((*info.raw).fabric_attr, fabric, null_mut())
            })?;
            let object = Object::new(&info, &format!("open {}", info.domain), |domain| {
                call!(fabric, fid_fabric.ops.domain(info.raw, domain, null_mut()))
            })?;
            Ok(Arc::new(Self {
                object,
                fabric,
                info,
                registrations: AtomicUsize::new(0),
                hasher: RandomState::new(),
            }))
        }
    }

    fn next_key(&self) -> u64 {
        let count = self.registrations.fetch_add(1, Ordering::Relaxed);
        self.hasher.hash_one(count) >> (64 - 8 * self.info.mr_key_size.clamp(1, 8))
    }
}

/// Where a peer's read finds some bytes.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u64,
}

/// Registered memory.
pub struct Region {
    object: Object,
    key: u64,
    /// The address that a peer calls 0.
    base: usize,
    _domain: Arc<Domain>,
}

impl Region {
    /// # Safety
    /// `endpoint` is open in `domain`, and the bytes stay valid for `access` until the drop.
    pub unsafe fn new(
        domain: &Arc<Domain>,
        endpoint: &Object,
        bytes: Source,
        access: u64,
    ) -> Result<Self> {
        let (info, start, len) = (&domain.info, bytes.as_ptr(), bytes.len());
        let (what, key) = ("register memory", domain.next_key());
        // SAFETY: the calls are as fi_mr(3) has them, and the caller vouches for the rest.
        let (object, key) = unsafe {
            let (parent, none) = (&domain.object, null_mut());
            let object = Object::new(info, what, |new| {
                call!(
                    parent,
                    fid_domain.mr.reg(start, len, access, 0, key, 0, new, none)
                )
            })?;
            if info.requires(FI_MR_ENDPOINT) {
                (info.library).check(what, call!(object, fid.ops.bind(endpoint.0, 0)))?;
                (info.library).check(what, call!(object, fid.ops.control(FI_ENABLE, none)))?;
            }
            let key = (*object.0.cast::<fid_mr>()).key;
            (object, key)
        };
        let base = match info.requires(FI_MR_VIRT_ADDR) {
            true => 0,
            false => start.addr(),
        };
        Ok(Self {
            object,
            key,
            base,
            _domain: domain.clone(),
        })
    }

    /// Where a peer finds `bytes`, which lie inside.
    pub fn remote(&self, bytes: Source) -> Remote {
        let address = (bytes.as_ptr().expose_provenance() - self.base) as u64;
        Remote {
            address,
            key: self.key,
        }
    }

    /// What a local operation passes with bytes of `region`.
    pub fn descriptor(region: Option<&Self>) -> Opaque {
        // SAFETY: the region is open.
        region.map_or(null_mut(), |it| unsafe {
            (*it.object.0.cast::<fid_mr>()).mem_desc
        })
    }
}
