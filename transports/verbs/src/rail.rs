//! A rail is one of a rank's ports. The first carries all frames, and the others only reads.

use super::Result;
use super::address::{Address, Gid};
use super::completion::CompletionQueue;
use super::pair::QueuePair;
use super::pool::Pool;
use super::reads::READS;
use super::site::{Site, random};
use kernel_sim::queue_pair::Settings;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub struct Rail {
    pub queue: Arc<CompletionQueue>,
    pub site: Site,
}

/// What a peer needs in order to join one of our queue pairs.
#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub port: Address,
    pub number: u32,
    pub first_packet: u32,
}

/// A queue pair on a rail, from its making until it has joined the peer's.
pub struct RailPair {
    pub pair: QueuePair,
    settings: Settings,
    first_packet: u32,
}

impl RailPair {
    /// Without a `pool` it takes no frames.
    pub fn new(
        rail: &Rail,
        pool: Option<&Pool>,
        depth: u32,
        peer_timeout: Duration,
    ) -> Result<Self> {
        let settings = Settings {
            send_depth: depth,
            // Some cards refuse a receive queue of no depth.
            receive_depth: pool.is_none().into(),
            timeout: retransmission_timeout(peer_timeout),
            ..Settings::default()
        };
        Ok(Self {
            pair: QueuePair::new(&rail.queue, pool.map(|it| &it.queue), &rail.site, &settings)?,
            settings,
            first_packet: random()?,
        })
    }

    pub fn introduction(&self, rail: &Rail) -> Introduction {
        Introduction {
            port: rail.site.address.clone(),
            number: self.pair.number(),
            first_packet: self.first_packet,
        }
    }

    /// Joins the peer's queue pair, within the limits of both ports. Returns our GID, and the
    /// longest message.
    pub fn connect(&mut self, rail: &Rail, peer: &Introduction) -> Result<(Gid, u32)> {
        let (ours, theirs) = (&rail.site.address, &peer.port);
        let route = (rail.site).route(theirs, [self.first_packet, peer.first_packet])?;
        self.settings.mtu = ours.mtu.min(theirs.mtu);
        self.settings.reads = ours.reads.min(theirs.reads).min(READS);
        self.pair.connect(&route, peer.number, &self.settings)?;
        Ok((route.ours, ours.message.min(theirs.message)))
    }
}

/// The exponent with which a card gives up on a silent peer within `peer_timeout`. It tries 8 times,
/// and may wait 4 times 4.096 µs × 2 to this power for each.
fn retransmission_timeout(peer_timeout: Duration) -> u8 {
    let units = peer_timeout.as_nanos() / (8 * 4 * 4096);
    units.max(1).ilog2().clamp(13, 22) as u8
}
