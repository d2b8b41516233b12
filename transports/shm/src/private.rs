//! Which peers a rank sends to through private channels: a bounded number of the busy ones.

use super::channel::Laps;
use super::link::Link;
use super::pipe::Outbound;
use kernel_sim::{PeerMap, clock};
use std::time::Duration;

/// A rank's first channels use their whole staging ring, and later ones only its front.
const WIDE_CHANNELS: usize = 4;
/// A channel that is idle for this long may go to another peer. A rank whose proposal has failed
/// also waits this long before its next.
const SETTLING: Duration = Duration::from_millis(100);

/// A link that has a private channel, or has proposed one.
struct Holder {
    index: usize,
    /// The channel's progress, and when it was first seen to be that.
    last_seen: Option<(u32, u64)>,
}

#[derive(Default)]
pub struct PrivateChannels {
    most: usize,
    holders: Vec<Holder>,
    failed_at: Option<u64>,
    pub is_oversubscribed: bool,
}

fn outbound(links: &mut PeerMap<Link>, index: usize) -> Option<&mut Outbound> {
    links.at(index).outbound.as_mut()
}

impl PrivateChannels {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            ..Self::default()
        }
    }

    /// The indices of the links that may have a channel.
    pub fn holders(&self) -> impl Iterator<Item = usize> {
        self.holders.iter().map(|it| it.index)
    }

    /// Gives a link a channel without waiting for an answer, since its peer has room for it.
    pub fn open_now(&mut self, links: &mut PeerMap<Link>, index: usize) {
        if self.propose(links, index) {
            outbound(links, index).expect("it proposed").enter_channel();
            self.choose_laps(links);
        }
    }

    /// Acts on the answers that have come, and proposes channels for the `busy` links.
    pub fn review(&mut self, links: &mut PeerMap<Link>, busy: Vec<usize>) {
        let holders = self.holders.len();
        (self.holders).retain(|it| outbound(links, it.index).is_some_and(Outbound::read_answer));
        if self.holders.len() < holders {
            self.failed_at = Some(clock::now());
        }
        for index in busy {
            if self.failed_at.is_none_or(|at| clock::since(at) > SETTLING) {
                self.propose(links, index);
            }
        }
        self.choose_laps(links);
    }

    fn propose(&mut self, links: &mut PeerMap<Link>, index: usize) -> bool {
        if self.holders().any(|it| it == index)
            || self.holders.len() == self.most && !self.close_an_idle_one(links)
        {
            return false;
        }
        let is_proposed = outbound(links, index).is_some_and(|it| it.propose_channel().is_ok());
        let last_seen = None;
        match is_proposed {
            true => self.holders.push(Holder { index, last_seen }),
            false => self.failed_at = Some(clock::now()),
        }
        is_proposed
    }

    fn close_an_idle_one(&mut self, links: &mut PeerMap<Link>) -> bool {
        let mut close_if_idle = |holder: &mut Holder| {
            let outbound = outbound(links, holder.index)?;
            let progress = outbound.channel.as_ref()?.channel().progress();
            holder.last_seen.take_if(|seen| seen.0 != progress);
            let (_, since) = *holder.last_seen.get_or_insert((progress, clock::now()));
            (clock::since(since) > SETTLING && outbound.leave_channel()).then_some(())
        };
        let closed = (self.holders.iter_mut()).position(|it| close_if_idle(it).is_some());
        closed.map(|at| self.holders.remove(at)).is_some()
    }

    pub fn choose_laps(&self, links: &mut PeerMap<Link>) {
        for (age, index) in self.holders().enumerate() {
            if let Some(producer) = outbound(links, index).and_then(|it| it.channel.as_mut()) {
                producer.laps = match (self.is_oversubscribed, age) {
                    (true, _) => Laps::Shortest,
                    (false, ..WIDE_CHANNELS) => Laps::Whole,
                    (false, _) => Laps::Short,
                };
            }
        }
    }
}
