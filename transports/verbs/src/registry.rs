//! Registering the buffers of transfers with a rank's cards.
#![allow(unsafe_code)]

use super::abi::*;
use super::cache::Cache;
use super::device::Device;
use super::memory::{Registration, Remote};
use super::{BODY, MAX_RAILS, MESSAGE_BYTES, STRIPED_BYTES};
use kernel_sim::memory::{Extent, Source, locate};
use kernel_sim::transport::Transfer;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// Memory shorter than this is cheaper to copy than to register for a single transfer.
const WORTH_REGISTERING: usize = 512 << 10;
/// A registration that is kept serves sources and sinks. Pinning for writing also gives the process
/// its own pages, which no later copy on write replaces.
const ANY_USE: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;

/// Why a transfer's bytes are not registered. Its offer has this number in place of an address.
#[derive(Clone, Copy, Debug)]
pub enum Unregistered {
    /// They are chunks, or cheaper or safer to copy.
    ByChoice = 0,
    /// The kernel or the card refused.
    Refused = 1,
}

/// One for each of the first few rails.
type Registrations = Arc<[Registration]>;
type Attempt = Result<Registrations, Unregistered>;

/// Where a peer's cards find registered bytes.
#[derive(Clone, Copy)]
pub struct Exposure {
    pub address: u64,
    /// How many of the rails have a key.
    pub rails: usize,
    pub keys: [u32; MAX_RAILS],
}

impl Exposure {
    pub fn on(self, rail: usize) -> Remote {
        let (address, key) = (self.address, self.keys[rail]);
        Remote { address, key }
    }
}

/// A transfer, with its bytes registered if they can and should be.
pub struct Held {
    registrations: Attempt,
    transfer: Transfer,
}

impl Held {
    pub fn len(&self) -> u64 {
        self.transfer.len
    }

    pub fn exposure(&self) -> Result<Exposure, Unregistered> {
        let all = self.registrations.as_ref().map_err(|&why| why)?;
        let start = self.bytes().as_ptr();
        Ok(Exposure {
            address: all[0].remote(start).address,
            rails: all.len(),
            keys: std::array::from_fn(|rail| all.get(rail).map_or(0, |it| it.remote(start).key)),
        })
    }

    /// Panics unless the bytes are registered on this `rail`.
    pub fn span(&self, rail: usize, offset: usize, len: usize) -> ibv_sge {
        let all = self.registrations.as_ref().expect("it is registered");
        all[rail].span(self.bytes().part(offset, len))
    }

    fn bytes(&self) -> Source<'_> {
        self.transfer.payload.source().expect("it is registered")
    }

    /// Gives the transfer back, once no work names it or its queue pairs are destroyed.
    pub fn release(self) -> Transfer {
        self.transfer
    }
}

/// Registers device memory until it is freed, and ordinary memory until it is unmapped if the
/// kernel will say when. Any other is registered for one transfer.
pub struct Registry {
    /// By the extent's own address, which the weak reference keeps from being reused.
    extents: BTreeMap<usize, (Attempt, Weak<Extent>)>,
    ordinary: Cache<Registrations>,
    /// Each rail's card.
    cards: Vec<Arc<Device>>,
}

impl Registry {
    /// The cache of ordinary memory locks at most `max_bytes`.
    pub fn new(cards: Vec<Arc<Device>>, max_bytes: usize) -> Self {
        // Otherwise registered pages are missing from a forked child, which is bearable only
        // during a transfer.
        let may_cache = cards[0].library.copies_on_fork();
        Self {
            extents: BTreeMap::new(),
            ordinary: Cache::new(if may_cache {
                max_bytes / cards.len()
            } else {
                0
            }),
            cards,
        }
    }

    /// `access` is what a source or a sink needs.
    pub fn hold(&mut self, transfer: Transfer, access: u32) -> Held {
        let bytes = transfer.payload.source();
        let bytes = bytes.map_or(Source::from(&[]), |all| all.part(0, transfer.len as usize));
        // What fits in one frame never pins a page, however many such offers wait.
        let is_long = bytes.len() > BODY;
        let registrations = match is_long.then(|| locate(bytes)).flatten() {
            Some(extent) => self.device_memory(&extent),
            None => self.ordinary_memory(bytes, access),
        };
        Held {
            registrations,
            transfer,
        }
    }

    fn device_memory(&mut self, extent: &Arc<Extent>) -> Attempt {
        let key = Arc::as_ptr(extent).addr();
        if let Some((known, _)) = self.extents.get(&key) {
            return known.clone();
        }
        let kept = extent.keep_pages();
        let attempt = self.insist(
            self.cards.len(),
            extent.start().as_ptr(),
            extent.size(),
            ANY_USE,
        );
        (self.extents).insert(key, (attempt.clone(), kept));
        attempt
    }

    fn ordinary_memory(&mut self, bytes: Source, access: u32) -> Attempt {
        let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        if len <= MESSAGE_BYTES {
            return Err(Unregistered::ByChoice);
        }
        let cached = self
            .ordinary
            .get(start.addr()..start.addr() + len, |pages| {
                register(
                    &self.cards,
                    start.with_addr(pages.start),
                    pages.len(),
                    ANY_USE,
                )
                .ok()
            });
        match cached {
            Some(registrations) => Ok(registrations),
            None if len < WORTH_REGISTERING || !self.cards[0].survives_fork => {
                Err(Unregistered::ByChoice)
            }
            // Pinning the pages again for another card takes about as long as it would save.
            None => self.insist(1, start, len, access),
        }
    }

    /// Registers on the first `rails`, if need be after unpinning all that no transfer uses.
    fn insist(&mut self, rails: usize, start: *mut u8, len: usize, access: u32) -> Attempt {
        register(&self.cards[..rails], start, len, access).or_else(|_| {
            self.sweep();
            self.ordinary.clear();
            register(&self.cards[..rails], start, len, access)
        })
    }

    /// Unpins the memory that has been freed.
    pub fn sweep(&mut self) {
        (self.extents).retain(|_, (_, extent)| extent.strong_count() > 0);
        self.ordinary.sweep();
    }
}

/// Registers with the first card, and with as many of the others as are useful and willing.
fn register(cards: &[Arc<Device>], start: *mut u8, len: usize, access: u32) -> Attempt {
    let useful = if len < STRIPED_BYTES { 1 } else { cards.len() };
    // Only a completion tells us that bytes have come, so their order does not matter.
    let access = access | IBV_ACCESS_RELAXED_ORDERING;
    // SAFETY: work names these bytes only through a `Held`, which owns them meanwhile.
    let register = |card| unsafe { Registration::new(card, start, len, access) }.ok();
    let all = Registrations::from_iter(cards[..useful].iter().map_while(register));
    Some(all)
        .filter(|it| !it.is_empty())
        .ok_or(Unregistered::Refused)
}
