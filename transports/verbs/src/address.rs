//! What a port tells a peer about itself, and how the two agree on a GID.

use super::{Error, Result};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use std::net::Ipv6Addr;

/// Packet sequence numbers and queue pair numbers have 24 bits.
pub const NUMBER_MASK: u32 = 0xff_ffff;

/// The kinds of GID, best first. Two GIDs reach each other only if they are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
pub enum GidKind {
    InfiniBand,
    #[display("RoCE v2 over IPv4")]
    Ipv4,
    #[display("RoCE v2 over IPv6")]
    Ipv6,
    #[display("RoCE v2 over link-local IPv6")]
    LinkLocal,
    #[display("RoCE v1")]
    RoceV1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("GID {index} ({value}, {kind})")]
pub struct Gid {
    pub kind: GidKind,
    pub index: u8,
    pub value: Ipv6Addr,
}

impl Gid {
    pub fn new(index: u8, value: Ipv6Addr, is_ethernet: bool, is_roce_v2: bool) -> Self {
        let kind = match value {
            _ if !is_ethernet => GidKind::InfiniBand,
            _ if !is_roce_v2 => GidKind::RoceV1,
            gid if gid.to_ipv4_mapped().is_some() => GidKind::Ipv4,
            gid if gid.is_unicast_link_local() => GidKind::LinkLocal,
            _ => GidKind::Ipv6,
        };
        Self { kind, index, value }
    }

    pub fn subnet(self) -> u128 {
        self.value.to_bits() >> 64
    }

    /// Names each of `gids`, for a message.
    pub fn list(gids: &[Self]) -> String {
        let names: Vec<_> = gids.iter().map(Self::to_string).collect();
        if names.is_empty() {
            "none".into()
        } else {
            names.join(", ")
        }
    }
}

/// An entry of a port's partition table: the partition, and in the top bit full membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("{_0:#06x}")]
pub struct PartitionKey(pub u16);

impl PartitionKey {
    /// Full membership of the default partition, which is RoCE's only key.
    pub const DEFAULT: Self = Self(0xffff);

    pub fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    pub fn is_full(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Two limited members of a partition do not reach each other.
    fn reaches(self, other: Self) -> bool {
        self.partition() == other.partition() && (self.is_full() || other.is_full())
    }
}

/// A port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub lid: u16,
    pub partition_key: PartitionKey,
    pub mtu: u32,
    /// The most reads in flight on a queue pair.
    pub reads: u8,
    /// The longest message.
    pub message: u32,
    /// Whether even packets within an InfiniBand subnet need a global route header.
    pub needs_route_header: bool,
    /// The GIDs that it may use, best first.
    pub gids: Vec<Gid>,
}

impl Address {
    /// Whether a peer could have this port, and queue pairs with these `numbers` on it.
    pub fn is_possible(&self, numbers: &[u32]) -> bool {
        let is_mtu = self.mtu.is_power_of_two() && (256..=4096).contains(&self.mtu);
        let are_numbers = numbers.iter().all(|&it| it <= NUMBER_MASK);
        is_mtu && are_numbers && self.reads > 0 && self.message >= self.mtu
    }

    /// Our GID and theirs, of the best kind that both have, and whether packets name them.
    pub fn agree(&self, theirs: &Self) -> Result<(Gid, Gid, bool)> {
        let partner =
            |ours: &Gid| Some((*ours, *theirs.gids.iter().find(|it| it.kind == ours.kind)?));
        let Some((our_gid, their_gid)) = self.gids.iter().find_map(partner) else {
            return Err(Error(format!(
                "wrong GID: one end has {} and the other {}; choose the same kind on both with \
                 --gid-index or --card",
                Gid::list(&self.gids),
                Gid::list(&theirs.gids),
            )));
        };
        // A LID means nothing in another subnet, and only a subnet manager knows the router's.
        if our_gid.kind == GidKind::InfiniBand && our_gid.subnet() != their_gid.subnet() {
            return Err(Error(format!(
                "the two ports are in different InfiniBand subnets, with {our_gid} and \
                 {their_gid}: choose ports of one subnet with --card"
            )));
        }
        let keys = [self.partition_key, theirs.partition_key];
        if !keys[0].reaches(keys[1]) {
            return Err(Error(format!(
                "the two ports have partition keys {} and {}: choose one partition, in which \
                 either is a full member, with --partition-key",
                keys[0], keys[1]
            )));
        }
        let is_global = our_gid.kind != GidKind::InfiniBand
            || self.needs_route_header
            || theirs.needs_route_header;
        Ok((our_gid, their_gid, is_global))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port with these GIDs, numbered from 0. Those that end in `v1` are RoCE v1.
    fn port(is_ethernet: bool, gids: &[&str]) -> Address {
        let gid = |(text, index): (&&str, u8)| {
            let gid = text.trim_end_matches("v1").parse().unwrap();
            Gid::new(index, gid, is_ethernet, !text.ends_with("v1"))
        };
        let mut gids: Vec<_> = gids.iter().zip(0..).map(gid).collect();
        gids.sort_by_key(|gid| gid.kind);
        Address {
            lid: 7,
            partition_key: PartitionKey::DEFAULT,
            mtu: 1024,
            reads: 16,
            message: 1 << 30,
            needs_route_header: false,
            gids,
        }
    }

    #[test]
    fn both_ends_choose_the_best_kind_that_they_share() {
        let full = port(
            true,
            &["fe80::1v1", "fe80::1", "2001:db8::1", "::ffff:192.0.2.1"],
        );
        for (other, indices) in [
            (port(true, &["fe80::2", "::ffff:192.0.2.2"]), (3, 1)),
            (port(true, &["fe80::2", "2001:db8::2"]), (2, 1)),
            (port(true, &["fe80::2v1"]), (0, 0)),
        ] {
            let (ours, theirs, is_global) = full.agree(&other).unwrap();
            assert_eq!((ours.index, theirs.index), indices);
            assert_eq!(other.agree(&full).unwrap(), (theirs, ours, true));
            assert!(is_global);
        }
    }

    #[test]
    fn infiniband_stays_in_its_subnet_and_has_a_route_header_only_if_a_port_needs_one() {
        let (near, mut other) = (port(false, &["fe80::1"]), port(false, &["fe80::2"]));
        assert!(!near.agree(&other).unwrap().2);
        let elsewhere = near.agree(&port(false, &["fec0::2"])).unwrap_err();
        assert!(elsewhere.0.contains("different InfiniBand subnets"));
        other.needs_route_header = true;
        assert!(near.agree(&other).unwrap().2 && other.agree(&near).unwrap().2);
    }

    #[test]
    fn ports_must_share_a_partition_in_which_one_is_a_full_member() {
        for (keys, reach) in [
            ([0x8001, 0x0001], true),
            ([0x0001, 0x0001], false),
            ([0x8001, 0x8002], false),
        ] {
            let [ours, theirs] = keys.map(|key| Address {
                partition_key: PartitionKey(key),
                ..port(false, &["fe80::1"])
            });
            assert_eq!(ours.agree(&theirs).is_ok(), reach, "{keys:x?}");
        }
    }

    #[test]
    fn ports_with_no_kind_in_common_are_both_named() {
        let error = port(false, &["fe80::1"]).agree(&port(true, &["::ffff:192.0.2.2"]));
        let Error(words) = error.unwrap_err();
        assert!(
            words.contains("InfiniBand") && words.contains("192.0.2.2"),
            "{words}"
        );
    }

    #[test]
    fn an_address_survives_as_text_and_impossible_ones_are_refused() {
        let mut address = port(true, &["fe80::1v1", "::ffff:192.0.2.1"]);
        let text = serde_json::to_string(&address).unwrap();
        assert_eq!(serde_json::from_str::<Address>(&text).unwrap(), address);
        assert!(address.is_possible(&[NUMBER_MASK]) && !address.is_possible(&[1 << 24]));
        for limits in [(1000, 1, 4096), (256, 0, 4096), (256, 1, 0)] {
            (address.mtu, address.reads, address.message) = limits;
            assert!(!address.is_possible(&[]), "{limits:?}");
        }
    }
}
