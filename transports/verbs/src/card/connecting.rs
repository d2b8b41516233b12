//! The ways to join a card's queue pairs to a peer's: by what an end of ours has published, or by
//! any program's endpoints. With rdma_cm, either only completes what that has begun.

use super::{Card, Pair, Set};
use crate::abi::ibv_gid;
use crate::address::{Address, Gid, GidKind, NUMBER_MASK};
use crate::control::to_json;
use crate::pair::{MULTICAST, QueuePair};
use crate::site::Route;
use crate::{Error, Result};
use kernel_sim::queue_pair::{Access, Endpoint, Service};
use kernel_sim::rma::Key;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

/// What an end tells its peer, as JSON.
#[derive(Serialize, Deserialize)]
struct Published {
    port: Address,
    nonce: u32,
    numbers: Vec<u32>,
    keys: Vec<String>,
}

impl Card {
    /// Our port, with the GIDs that the open queue pairs may use.
    fn port(&self, set: &Set) -> Address {
        let mut port = self.site.address.clone();
        (port.gids).retain(|gid| gid.kind != GidKind::Ipv4 || !set.settings.avoids_ipv4);
        port
    }

    pub(super) fn publish(&self, set: &Set, keys: Vec<String>) -> Result<String> {
        let ours = Published {
            port: self.port(set),
            nonce: set.nonce,
            numbers: set.pairs.iter().map(|it| it.pair.number()).collect(),
            keys,
        };
        match ours.port.gids.is_empty() {
            true => Error::refuse(format!("{} has no IPv6 GID that it may use", self.site)),
            false => Ok(to_json(&ours)),
        }
    }

    pub(super) fn connect_published(&mut self, address: &str) -> Result<()> {
        let junk = || Error("the peer's address is not a card's".into());
        let theirs = serde_json::from_str::<Published>(address).ok();
        let theirs = (theirs.filter(|it| it.port.is_possible(&it.numbers))).ok_or_else(junk)?;
        let keys: Vec<_> =
            Option::from_iter(theirs.keys.iter().map(|it| Key::parse(it))).ok_or_else(junk)?;
        let (mut numbers, first_packets) = (theirs.numbers, [self.set()?.nonce, theirs.nonce]);
        let mut route = self.site.route(&theirs.port, first_packets)?;
        let our_entry = self.site.device.gid(self.site.port, route.ours.index);
        let set = self.set()?;
        set.check_count(numbers.len())?;
        if set.settings.multicast {
            route.gid = group(route.ours.kind == GidKind::Ipv4, theirs.nonce);
            numbers.fill(MULTICAST);
            set.join(
                route.ours,
                our_entry.map_or(0, |it| it.1.ndev_ifindex),
                theirs.nonce,
            )?;
        }
        for (index, number) in numbers.into_iter().enumerate() {
            set.connect(index, &route, number, set.settings.reads, keys.clone())?;
        }
        Ok(())
    }

    /// The one GID that an endpoint has room for, and whether packets must name it.
    fn endpoint_gid(&self, set: &Set) -> (Gid, bool) {
        let gid = self.port(set).gids[0];
        (gid, gid.kind != GidKind::InfiniBand || self.has_gid_index)
    }

    pub(super) fn endpoints_of(&self, set: &Set, region: u8) -> Vec<Endpoint> {
        let (gid, is_global) = self.endpoint_gid(set);
        let start = set.regions.get(usize::from(region)).map(|it| it.remote());
        let endpoint = |it: &Pair| Endpoint {
            lid: self.site.address.lid,
            gid: is_global.then_some(gid.value),
            number: it.pair.number(),
            first_packet: set.nonce & NUMBER_MASK,
            reads: set.settings.reads,
            key: start.map_or(0, |it| it.key),
            address: start.map_or(0, |it| it.address),
        };
        set.pairs.iter().map(endpoint).collect()
    }

    pub(super) fn connect_endpoint(&mut self, index: usize, theirs: &Endpoint) -> Result<()> {
        let set = self.set.as_ref().expect("it is open");
        let (ours, is_global) = self.endpoint_gid(set);
        let value = theirs.gid.filter(|_| is_global).unwrap_or(ours.value);
        let needs_gids = set.connections.is_none() || set.settings.service == Service::Ud;
        if needs_gids && value.to_ipv4_mapped().is_some() != (ours.kind == GidKind::Ipv4) {
            return Error::refuse(format!(
                "wrong GID: we have {ours} and the peer has {value}; choose the same kind on both \
                 with --gid-index or --ipv6"
            ));
        }
        let port = Address {
            lid: theirs.lid,
            gids: vec![Gid { value, ..ours }],
            ..self.site.address.clone()
        };
        let mut route = self.site.route(&port, [set.nonce, theirs.first_packet])?;
        route.vector.is_global = is_global.into();
        // Only the peer's card knows the region's size and rights.
        let key = Key {
            size: u64::MAX,
            access: Access::All,
            token: Some([theirs.address, theirs.key.into()]),
        };
        let keys = vec![key; set.regions.len()];
        self.set()?
            .connect(index, &route, theirs.number, theirs.reads, keys)
    }

    /// The first queue pair, for a caller that connects it. Its work may name no bytes of the peer's.
    pub(crate) fn first_pair(&mut self) -> Result<&mut QueuePair> {
        let pair = &mut self.set()?.pairs[0];
        let nothing = Key {
            size: 0,
            access: Access::Write,
            // iWARP cards refuse a key of 0, even for an empty write.
            token: Some([0, 1]),
        };
        pair.keys = Some(vec![nothing]);
        Ok(&mut pair.pair)
    }
}

impl Set {
    pub(super) fn check_count(&self, theirs: usize) -> Result<()> {
        match self.pairs.len() {
            ours if ours == theirs => Ok(()),
            ours => Error::refuse(format!(
                "the peer has {theirs} queue pairs, and we have {ours}"
            )),
        }
    }

    /// Joins a pair to the peer's `number`, which serves so many `reads` and has these `keys`.
    fn connect(
        &mut self,
        index: usize,
        route: &Route,
        number: u32,
        reads: u8,
        keys: Vec<Key>,
    ) -> Result<()> {
        let (pair, settings) = (&mut self.pairs[index], &self.settings);
        match self.connections {
            None if self.queue.device.is_iwarp => {
                return Error::refuse("only rdma_cm connects an iWARP card: use -R");
            }
            None => pair
                .pair
                .connect_with_reads(route, number, settings, reads)?,
            // rdma_cm does not tell the end that accepts where its datagrams go.
            Some(_) if settings.service == Service::Ud && !pair.pair.has_destination() => {
                pair.pair.address_datagrams(route.to_peer(), number)?;
            }
            Some(_) => {}
        }
        (pair.keys, self.gid) = (Some(keys), Some(route.ours));
        Ok(())
    }

    /// Attaches the queue pairs to our group. The peer's has `their_nonce`.
    fn join(&mut self, ours: Gid, interface: u32, their_nonce: u32) -> Result<()> {
        let mut pairs = self.pairs.iter_mut().map(|it| &mut it.pair);
        if let Some((connections, it)) = self.connections.as_mut().zip(self.settings.rendezvous) {
            let local = if it.listens {
                it.server.ip()
            } else {
                it.client
            };
            let groups = [self.nonce, their_nonce].map(|nonce| group(local.is_ipv4(), nonce));
            return connections.join(pairs, local, groups.map(|it| IpAddr::V6(it).to_canonical()));
        }
        // Switches learn of a RoCE group only from an IP membership.
        let group = group(ours.kind == GidKind::Ipv4, self.nonce);
        let joined = kernel_sim::descriptor::above_stdio(|| {
            match group.to_ipv4_mapped().zip(ours.value.to_ipv4_mapped()) {
                Some((group, local)) => UdpSocket::bind((local, 0))
                    .and_then(|socket| socket.join_multicast_v4(&group, &local).map(|()| socket)),
                None => UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).and_then(|socket| {
                    socket.join_multicast_v6(&group, interface).map(|()| socket)
                }),
            }
        });
        let joined = joined.map_err(|error| Error(format!("cannot join group {group}: {error}")));
        self.membership = Some(joined?);
        let raw = group.octets();
        pairs.try_for_each(|it| it.attach(ibv_gid { raw }, 0))
    }
}

/// The group of the end that has `nonce`, in the ranges kept for an organisation's own use.
fn group(is_ipv4: bool, nonce: u32) -> Ipv6Addr {
    match is_ipv4 {
        true => Ipv4Addr::from_bits(0xefc0_0000 | nonce >> 14).to_ipv6_mapped(),
        false => Ipv6Addr::from_bits(0xff18 << 112 | u128::from(nonce)),
    }
}
