//! The pulls from one peer that go by RDMA reads. A long one is cut into a stripe for each rail.

use super::memory::Remote;
use super::pair::{Verb, Work};
use super::registry::{Exposure, Held};
use super::{MAX_RAILS, STRIPED_BYTES};
use kernel_sim::transport::Transfer;
use slab::Slab;
use std::collections::VecDeque;
use std::ops::Range;

/// Reads that may be in a send queue at once.
pub const READS: u8 = 16;
/// The longest read: enough to fill any link, and short enough to repeat after a lost packet.
pub const READ_BYTES: u32 = 1 << 20;
/// Stripes are whole packets of any MTU.
const STRIPE_UNIT: u64 = 4096;

struct Pull {
    sink: Held,
    ticket: u32,
    stripes: u32,
    unfinished: u32,
}

/// A pull whose bytes have all come.
pub struct Finished {
    pub sink: Transfer,
    pub ticket: u32,
    pub stripes: u32,
}

struct Stripe {
    pull: usize,
    source: Remote,
    /// The offsets in the pull that have not been read yet, and the first that no read names.
    unread: Range<u64>,
    unposted: u64,
}

/// One rail's stripes, oldest first.
#[derive(Default)]
struct Rail {
    stripes: VecDeque<Stripe>,
    /// How many of them have been wholly posted.
    posted: usize,
    in_flight: u8,
    /// The longest read, or 0 while the rail cannot be used.
    longest: u64,
}

#[derive(Default)]
pub struct Reads {
    pulls: Slab<Pull>,
    rails: [Rail; MAX_RAILS],
}

impl Reads {
    /// From now on `rail` is used, between ports that carry messages of `longest` bytes.
    pub fn open(&mut self, rail: usize, longest: u32) {
        self.rails[rail].longest = longest.min(READ_BYTES).into();
    }

    /// Starts to fill `sink`, which has bytes and is registered on the first `rails`.
    pub fn push(&mut self, sink: Held, rails: usize, source: Exposure, ticket: u32) {
        let len = sink.len();
        let rails = match len < STRIPED_BYTES as u64 {
            true => 1,
            false => rails.min(source.rails),
        };
        let rails = &mut self.rails[..rails];
        let stripes = rails.iter().filter(|it| it.longest > 0).count() as u32;
        let pull = self.pulls.insert(Pull {
            sink,
            ticket,
            stripes,
            unfinished: stripes,
        });
        let stride = len.div_ceil(stripes.into()).next_multiple_of(STRIPE_UNIT);
        let open = rails.iter_mut().enumerate().filter(|it| it.1.longest > 0);
        for ((index, rail), number) in open.zip(0..) {
            let start = number * stride;
            rail.stripes.push_back(Stripe {
                pull,
                source: source.on(index),
                unread: start..len.min(start + stride),
                unposted: start,
            });
        }
    }

    /// The next reads of the rail at `index`, as work with this `id`, which the caller must post.
    #[inline]
    pub fn take_work(&mut self, index: usize, id: u64) -> impl Iterator<Item = Work> {
        let (rail, pulls) = (&mut self.rails[index], &self.pulls);
        std::iter::from_fn(move || {
            let has_room = rail.in_flight < READS;
            let stripe = rail.stripes.get_mut(rail.posted).filter(|_| has_room)?;
            let start = stripe.unposted;
            stripe.unposted = stripe.unread.end.min(start + rail.longest);
            rail.posted += usize::from(stripe.unposted == stripe.unread.end);
            rail.in_flight += 1;
            let len = (stripe.unposted - start) as usize;
            Some(Work {
                id,
                verb: Verb::Read(stripe.source.at(start)),
                local: pulls[stripe.pull].sink.span(index, start as usize, len),
                signalled: true,
            })
        })
    }

    /// The oldest read of the rail at `index` has completed. Returns the pull, if that ended it.
    pub fn completed(&mut self, index: usize) -> Option<Finished> {
        let rail = &mut self.rails[index];
        rail.in_flight -= 1;
        let stripe = rail.stripes.pop_front_if(|stripe| {
            stripe.unread.start += rail.longest;
            stripe.unread.is_empty()
        })?;
        rail.posted -= 1;
        self.pulls[stripe.pull].unfinished -= 1;
        (self.pulls[stripe.pull].unfinished == 0).then(|| {
            let pull = self.pulls.remove(stripe.pull);
            Finished {
                sink: pull.sink.release(),
                ticket: pull.ticket,
                stripes: pull.stripes,
            }
        })
    }

    /// Gives up on them all. The queue pairs must have been destroyed.
    pub fn into_sinks(self) -> impl Iterator<Item = Transfer> {
        self.pulls.into_iter().map(|(_, it)| it.sink.release())
    }
}
