//! The transport's [`Rdma`](kernel_sim::transport::Rdma): reads, writes and atomics on the first
//! rail, by way of one registered buffer.
#![allow(unsafe_code)]

use super::abi::*;
use super::device::Device;
use super::memory::{Pinned, Registration, Remote};
use super::pair::{Verb, Work};
use kernel_sim::Rank;
use kernel_sim::memory::{Sink, locate};
use kernel_sim::transport::{AtomicOp, RdmaWork};
use std::any::Any;
use std::sync::Arc;

/// # Safety
/// As for [`Rdma::expose`](kernel_sim::transport::Rdma::expose).
pub unsafe fn expose(card: &Arc<Device>, bytes: Sink) -> Option<(u64, Box<dyn Any>)> {
    // Otherwise a forked child would lack these pages.
    if card.atomic_access() == 0 || !card.library.copies_on_fork() {
        return None;
    }
    let (start, len) = (bytes.as_ptr(), bytes.source().len());
    let kept = locate(bytes.source()).map(|extent| extent.keep_pages());
    // No relaxed ordering: a read must not pass an earlier write or atomic on its way to memory.
    let remote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    // SAFETY: passed on.
    let region =
        unsafe { Registration::new(card, start, len, IBV_ACCESS_LOCAL_WRITE | remote) }.ok()?;
    let key = 1 << 32 | u64::from(region.remote(start).key);
    Some((key, Box::new((region, kept))))
}

/// Our side of the work.
pub struct Staging {
    pub buffer: Pinned,
    /// The peer of the last work.
    pub peer: Rank,
}

impl Staging {
    /// What to post with this `id`. The card must be done with the buffer.
    pub fn prepare(&mut self, id: u64, key: u64, work: RdmaWork) -> Vec<Work> {
        let at = |address: usize| Remote {
            address: address as u64,
            key: key as u32,
        };
        let verbs = match work {
            RdmaWork::Get(runs) => {
                Vec::from_iter(runs.iter().map(|it| (Verb::Read(at(it.base)), it.len)))
            }
            RdmaWork::Put(runs, bytes) => {
                bytes.copy_to(self.buffer.bytes_mut(0, bytes.len()));
                Vec::from_iter(runs.iter().map(|it| (Verb::Write(at(it.base)), it.len)))
            }
            RdmaWork::CompareSwap(address, [old, new]) => {
                vec![(
                    Verb::Atomic(at(address), AtomicOp::CompareSwap(old, new)),
                    8,
                )]
            }
        };
        let (count, mut done) = (verbs.len(), 0);
        assert!((1..=RdmaWork::MAX_RUNS).contains(&count));
        Vec::from_iter(verbs.into_iter().zip(1..).map(|((verb, len), number)| {
            done += len;
            Work {
                id,
                verb,
                local: self.buffer.span(done - len, len),
                signalled: number == count,
            }
        }))
    }
}
