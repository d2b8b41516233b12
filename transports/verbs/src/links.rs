//! A rank's links, by peer and by queue pair.

use super::link::Link;
use kernel_sim::{PeerMap, Rank};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Links {
    /// Empty if the link could not be made, or has been torn down.
    pub all: PeerMap<Option<Link>>,
    /// The peer of each queue pair's number, on the first rail.
    pub peers: BTreeMap<u32, Rank>,
    /// Those that may have something to send.
    pub active: Vec<Rank>,
}

impl Links {
    #[inline]
    pub fn get(&mut self, peer: Rank) -> Option<&mut Link> {
        self.all.get_mut(peer)?.as_mut()
    }

    #[inline]
    pub fn activate(&mut self, peer: Rank) -> Option<&mut Link> {
        let link = self.all.get_mut(peer)?.as_mut()?;
        if !std::mem::replace(&mut link.is_active, true) {
            self.active.push(peer);
        }
        Some(link)
    }

    #[inline]
    pub fn for_each_active(&mut self, mut visit: impl FnMut(&mut Link)) {
        for &peer in &self.active {
            if let Some(Some(link)) = self.all.get_mut(peer) {
                visit(link);
            }
        }
    }

    /// Each peer that has yet to acknowledge frames, and how many.
    pub fn unacknowledged(&self) -> impl Iterator<Item = (Rank, usize)> {
        let count = |link: &Option<Link>| link.as_ref().map_or(0, |it| it.outbox.unacknowledged());
        let counts = self.all.iter().map(move |(peer, link)| (peer, count(link)));
        counts.filter(|it| it.1 > 0)
    }
}
