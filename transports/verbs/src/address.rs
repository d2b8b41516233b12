//! What a port tells a peer about itself, and how the two agree on a GID.

use super::device::GidEntry;
use super::{Error, Result};
use std::fmt;
use std::net::Ipv6Addr;

/// The kinds of GID, best first. Two GIDs reach each other only if they are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GidKind {
    InfiniBand,
    Ipv4,
    Ipv6,
    LinkLocal,
    RoceV1,
}

const KINDS: [(GidKind, &str); 5] = [
    (GidKind::InfiniBand, "InfiniBand"),
    (GidKind::Ipv4, "RoCE v2 over IPv4"),
    (GidKind::Ipv6, "RoCE v2 over IPv6"),
    (GidKind::LinkLocal, "RoCE v2 over link-local IPv6"),
    (GidKind::RoceV1, "RoCE v1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub kind: GidKind,
    pub index: u8,
    pub value: Ipv6Addr,
}

impl Gid {
    pub fn new(entry: GidEntry, is_ethernet: bool) -> Self {
        let kind = match entry.gid {
            _ if !is_ethernet => GidKind::InfiniBand,
            _ if !entry.is_roce_v2 => GidKind::RoceV1,
            gid if gid.to_ipv4_mapped().is_some() => GidKind::Ipv4,
            gid if gid.is_unicast_link_local() => GidKind::LinkLocal,
            _ => GidKind::Ipv6,
        };
        let (index, value) = (entry.index, entry.gid);
        Self { kind, index, value }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, '/');
        Some(Self {
            kind: KINDS.get(fields.next()?.parse::<usize>().ok()?)?.0,
            index: fields.next()?.parse().ok()?,
            value: fields.next()?.parse().ok()?,
        })
    }

    fn subnet(self) -> u128 {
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

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "GID {} ({}, {})",
            self.index, self.value, KINDS[self.kind as usize].1
        )
    }
}

/// A port, as text with no white space or semicolon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub lid: u16,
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
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let address = Self {
            lid: fields.next()?.parse().ok()?,
            mtu: fields.next()?.parse().ok()?,
            reads: fields.next()?.parse().ok()?,
            message: fields.next()?.parse().ok()?,
            needs_route_header: fields.next()?.parse().ok()?,
            gids: fields.map(Gid::parse).collect::<Option<_>>()?,
        };
        let is_sane = is_mtu(address.mtu) && address.reads > 0 && address.message >= address.mtu;
        is_sane.then_some(address)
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
        let is_global = our_gid.kind != GidKind::InfiniBand
            || self.needs_route_header
            || theirs.needs_route_header;
        Ok((our_gid, their_gid, is_global))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            lid,
            mtu,
            reads,
            message,
            needs_route_header,
            gids,
        } = self;
        write!(f, "{lid},{mtu},{reads},{message},{needs_route_header}")?;
        (gids.iter()).try_for_each(|it| write!(f, ",{}/{}/{}", it.kind as u8, it.index, it.value))
    }
}

pub fn is_mtu(bytes: u32) -> bool {
    bytes.is_power_of_two() && (256..=4096).contains(&bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port with these GIDs, numbered from 0. Those that end in `v1` are RoCE v1.
    fn port(is_ethernet: bool, gids: &[&str]) -> Address {
        let gid = |(text, index): (&&str, u8)| {
            let gid = text.trim_end_matches("v1").parse().unwrap();
            let (is_roce_v2, interface) = (!text.ends_with("v1"), 0);
            Gid::new(
                GidEntry {
                    index,
                    gid,
                    is_roce_v2,
                    interface,
                },
                is_ethernet,
            )
        };
        let mut gids: Vec<_> = gids.iter().zip(0..).map(gid).collect();
        gids.sort_by_key(|gid| gid.kind);
        Address {
            lid: 7,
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
        let address = port(true, &["fe80::1v1", "::ffff:192.0.2.1"]);
        assert_eq!(Address::parse(&address.to_string()), Some(address));
        for junk in [
            "",
            "1,1000,1,4096,true",
            "1,256,0,4096,true",
            "1,256,1,0,true",
            "1,256,1,256,true,9/0/::1",
        ] {
            assert_eq!(Address::parse(junk), None, "{junk}");
        }
    }
}
