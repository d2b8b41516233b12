//! The registration of transfers' buffers.
#![allow(unsafe_code)]

use crate::abi::{FI_READ, FI_REMOTE_READ};
use crate::domain::{Domain, Object, Region, Remote};
use kernel_sim::memory::{Extent, Source, locate};
use kernel_sim::transport::Transfer;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// The region that holds a transfer's bytes.
pub enum Registration {
    /// Made for this transfer.
    Own(Region),
    /// That of a whole extent of device memory.
    Shared(Arc<Region>),
}

impl Registration {
    pub fn region(&self) -> &Region {
        match self {
            Self::Own(region) => region,
            Self::Shared(region) => region,
        }
    }
}

/// An offered source, and where a peer may read it.
pub struct Exposed {
    pub region: Option<(Registration, Remote)>,
    pub source: Transfer,
}

impl Exposed {
    pub fn into_source(self) -> Transfer {
        self.source
    }
}

/// Registers device memory once. Ordinary memory is registered for each transfer, and a provider
/// with a cache of its own makes that cheap.
#[derive(Default)]
pub struct Registry {
    /// By the extent's own address, which the weak reference keeps from being reused.
    extents: BTreeMap<usize, (Arc<Region>, Weak<Extent>)>,
}

impl Registry {
    /// A region that holds `bytes`, unless the provider refuses.
    ///
    /// # Safety
    /// As for [`Region::new`].
    pub unsafe fn find(
        &mut self,
        domain: &Arc<Domain>,
        endpoint: &Object,
        bytes: Source,
        access: u64,
    ) -> Option<Registration> {
        // SAFETY: promised for `bytes`. Operations name the rest of an extent only while some
        // transfer holds it.
        let new = |bytes, access| unsafe { Region::new(domain, endpoint, bytes, access).ok() };
        let Some(extent) = locate(bytes) else {
            return new(bytes, access).map(Registration::Own);
        };
        let key = Arc::as_ptr(&extent).addr();
        if let Some((region, _)) = self.extents.get(&key) {
            return Some(Registration::Shared(region.clone()));
        }
        // SAFETY: these are the extent's bytes, and the view ends before our reference to it.
        let whole = unsafe { Source::new(extent.start().as_ptr(), extent.size()) };
        let kept = extent.keep_pages();
        let region = Arc::new(new(whole, FI_READ | FI_REMOTE_READ)?);
        (self.extents).insert(key, (region.clone(), kept));
        Some(Registration::Shared(region))
    }

    /// Lets go of the device memory that has been freed.
    pub fn sweep(&mut self) {
        (self.extents).retain(|_, (_, extent)| extent.strong_count() > 0);
    }
}
