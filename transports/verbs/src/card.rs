//! A card's own queue pairs, for the tools that measure it. Each operation is exactly one verb.
#![allow(unsafe_code)]

use super::abi::{IBV_WC_RECV, IBV_WC_WITH_IMM, ibv_sge, ibv_wc};
use super::address::{Address, Gid, GidKind, NUMBER_MASK};
use super::completion::CompletionQueue;
use super::control::to_json;
use super::device::Event;
use super::memory::{Exposed, Remote};
use super::pair::{self, MULTICAST, QueuePair, Verb};
use super::site::{Site, random};
use super::{Error, Result, choice, numa};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Finished, Limits, Operation, Place, Receive, Region, Settings,
    Work,
};
use kernel_sim::rma::Key;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// Above these bits, a work's id says how many works its completion finishes.
const ID_BITS: u32 = 48;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

/// Empty polls in a row before a system call asks whether the card has failed: a millisecond or more.
const POLLS_PER_EVENT: u32 = 1 << 17;

/// One port of a verbs card.
pub struct Card {
    set: Option<Set>,
    entries: Vec<ibv_wc>,
    site: Site,
    polls_until_event: u32,
}

/// The queue pairs of one [`Adapter::open`].
struct Set {
    pairs: Vec<Pair>,
    /// Each pair's index, by its number.
    indices: BTreeMap<u32, u32>,
    regions: Vec<Exposed>,
    queue: std::sync::Arc<CompletionQueue>,
    settings: Settings,
    /// Numbers our first packet and our multicast group.
    nonce: u32,
    /// Our GID, once we are connected.
    gid: Option<Gid>,
    /// Those of the peer's regions.
    keys: Vec<Key>,
    /// The socket that keeps us in the IP group under a RoCE v2 multicast group.
    membership: Option<UdpSocket>,
}

struct Pair {
    pair: QueuePair,
    // Cards round their depths up, each its own way, so we count for ourselves.
    works: usize,
    receives: usize,
    unsignalled: u64,
}

/// What an end tells its peer, as JSON.
#[derive(Serialize, Deserialize)]
struct Published {
    port: Address,
    nonce: u32,
    numbers: Vec<u32>,
    keys: Vec<String>,
}

impl Card {
    /// Opens the port that `options` choose.
    pub fn open(options: &Options) -> Result<Self> {
        let (site, entries) = (choice::best(options)?, Vec::new());
        Ok(Self {
            set: None,
            entries,
            site,
            polls_until_event: 0,
        })
    }

    /// Checks `settings` against the card, and returns the completions that may be outstanding.
    fn admit(&self, settings: &Settings) -> Result<u32> {
        let (limits, card) = (self.limits(), &self.site.device.attributes);
        settings.check("the card", limits, card.max_qp, self.site.partitions.into())?;
        if settings.multicast && self.site.address.gids[0].kind == GidKind::InfiniBand {
            return Error::refuse(
                "multicast needs RoCE: we cannot join a group at a subnet manager",
            );
        }
        let depth = u64::from(settings.send_depth + settings.receive_depth);
        match (depth * u64::from(settings.count), card.max_cqe) {
            (entries, most) if entries <= most.into() => Ok(entries.max(1) as u32),
            (entries, most) => Error::refuse(format!(
                "these depths need {entries} completions in one queue, and the card holds {most}"
            )),
        }
    }

    #[inline]
    fn set(&mut self) -> Result<&mut Set> {
        (self.set.as_mut()).ok_or_else(|| Error("no queue pairs are open".into()))
    }
}

impl Adapter for Card {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn limits(&self) -> Limits {
        let address = &self.site.address;
        Limits {
            mtu: address.mtu,
            message: address.message as usize,
            depth: self.site.device.attributes.max_qp_wr.min(u16::MAX.into()),
            reads: address.reads,
        }
    }

    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String> {
        self.set = None;
        let entries = self.admit(settings)?;
        if let Some(index) = settings.partition {
            self.site.use_partition(index)?;
        }
        let device = &self.site.device;
        let mut set = Set {
            pairs: Vec::new(),
            indices: BTreeMap::new(),
            regions: Vec::new(),
            queue: CompletionQueue::new(device, entries)?,
            settings: settings.clone(),
            nonce: random()?,
            gid: None,
            keys: Vec::new(),
            membership: None,
        };
        let mut keys = Vec::new();
        for index in 0..settings.count {
            let pair = QueuePair::new(&set.queue, None, &self.site, settings)?;
            set.indices.insert(pair.number(), index);
            set.pairs.push(Pair {
                pair,
                works: 0,
                receives: 0,
                unsignalled: 0,
            });
        }
        for (region, access) in regions {
            let exposed = Exposed::new(device, region.clone(), *access, settings.relaxed_ordering)?;
            let (size, access, start) = (region.size() as u64, *access, exposed.remote());
            let token = (access != Access::Local).then_some([start.address, start.key.into()]);
            let key = Key {
                size,
                access,
                token,
            };
            keys.push(key.to_string());
            set.regions.push(exposed);
        }
        let set = self.set.insert(set);
        let ours = Published {
            port: self.site.address.clone(),
            nonce: set.nonce,
            numbers: set.pairs.iter().map(|it| it.pair.number()).collect(),
            keys,
        };
        // The part in front of the JSON is for people.
        let (lid, gid) = (ours.port.lid, ours.port.gids[0]);
        let (qpn, psn, json) = (ours.numbers[0], ours.nonce & NUMBER_MASK, to_json(&ours));
        Ok(format!(
            "LID {lid:#06x} QPN {qpn:#08x} PSN {psn:#08x} {gid} {json}"
        ))
    }

    fn connect(&mut self, address: &str) -> Result<()> {
        let junk = || Error("the peer's address is not a card's".into());
        let theirs =
            serde_json::from_str::<Published>(&address[address.find('{').unwrap_or(0)..]).ok();
        let theirs = (theirs.filter(|it| it.port.is_possible(&it.numbers))).ok_or_else(junk)?;
        let keys =
            Option::from_iter(theirs.keys.iter().map(|it| Key::parse(it))).ok_or_else(junk)?;
        let (mut numbers, first_packets) = (theirs.numbers, [self.set()?.nonce, theirs.nonce]);
        let mut route = self.site.route(&theirs.port, first_packets)?;
        let our_entry = self.site.device.gid(self.site.port, route.ours.index);
        let set = self.set()?;
        if numbers.len() != set.pairs.len() {
            let (ours, theirs) = (set.pairs.len(), numbers.len());
            return Error::refuse(format!(
                "the peer has {theirs} queue pairs, and we have {ours}"
            ));
        }
        if set.settings.multicast {
            route.gid = group(route.ours.kind, theirs.nonce);
            numbers.fill(MULTICAST);
            set.join(route.ours, our_entry.map_or(0, |it| it.1.ndev_ifindex))?;
        }
        for (Pair { pair, .. }, number) in set.pairs.iter_mut().zip(numbers) {
            pair.connect(&route, number, &set.settings)?;
        }
        (set.gid, set.keys) = (Some(route.ours), keys);
        Ok(())
    }

    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<()> {
        let longest = self.site.address.message as usize;
        let set = self.set()?;
        let (regions, settings) = (&set.regions, &set.settings);
        let (Some(pair), Some(_)) = (set.pairs.get_mut(pair as usize), set.gid) else {
            return Error::refuse(format!("queue pair {pair} is not connected"));
        };
        if pair.works + batch.len() > settings.send_depth as usize {
            return Error::refuse("the send queue is full");
        }
        let mut translate = |work: &Work| {
            settings.check_work(work, longest)?;
            let verb = verb(&set.keys, work)?;
            let local = span(regions, work.local, work.len)?;
            (pair.works, pair.unsignalled) = (pair.works + 1, pair.unsignalled + 1);
            let id = work.id & ID_MASK | pair.unsignalled << ID_BITS;
            if work.signalled {
                pair.unsignalled = 0;
            }
            Ok(pair::Work {
                id,
                verb,
                local,
                signalled: work.signalled,
            })
        };
        let mut checked = Ok(());
        let works = batch
            .iter()
            .map_while(|it| translate(it).map_err(|why| checked = Err(why)).ok());
        // SAFETY: a region is never lent as a slice.
        unsafe { pair.pair.post(works) }.and(checked)
    }

    fn post_receives(&mut self, pair: u32, batch: &[Receive]) -> Result<()> {
        let set = self.set()?;
        let Some(pair) = set.pairs.get_mut(pair as usize) else {
            return Error::refuse(format!("there is no queue pair {pair}"));
        };
        pair.receives += batch.len();
        if pair.receives > set.settings.receive_depth as usize {
            return Error::refuse("the receive queue is full");
        }
        let mut checked = Ok(());
        let receives = batch.iter().map_while(|it| {
            let local = span(&set.regions, it.local, it.len).map_err(|why| checked = Err(why));
            Some((it.id, local.ok()?))
        });
        // SAFETY: as in `post`.
        unsafe { pair.pair.post_receives(receives) }.and(checked)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool> {
        let Some(set) = &mut self.set else {
            return Ok(false);
        };
        set.queue.poll(&mut self.entries)?;
        for entry in &self.entries {
            set.queue.outcome(entry)?;
            let index = set.indices[&entry.qp_num];
            let pair = &mut set.pairs[index as usize];
            let finished = if entry.opcode & IBV_WC_RECV == 0 {
                pair.works -= (entry.wr_id >> ID_BITS) as usize;
                Finished::Work
            } else {
                pair.receives -= 1;
                let has_immediate = entry.wc_flags & IBV_WC_WITH_IMM != 0;
                let immediate = has_immediate.then_some(u32::from_be(entry.imm_data));
                Finished::Receive {
                    len: entry.byte_len as usize,
                    immediate,
                }
            };
            completions.push(Completion {
                id: entry.wr_id & ID_MASK,
                pair: index,
                finished,
            });
        }
        let is_empty = self.entries.is_empty();
        if is_empty && self.polls_until_event == 0 {
            while let Some(event) = self.site.device.next_event() {
                if let Event::Broken(why) | Event::Failed(_, why) = event {
                    return Err(why);
                }
            }
        }
        let left = self.polls_until_event.checked_sub(1).filter(|_| is_empty);
        self.polls_until_event = left.unwrap_or(POLLS_PER_EVENT);
        Ok(!is_empty)
    }

    fn arm(&mut self) -> Option<Duration> {
        self.set.as_ref()?.queue.arm().err().map(|_| Duration::ZERO)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let sets = self.set.iter();
        (sets.flat_map(|set| [set.queue.as_fd(), set.queue.device.as_fd()])).collect()
    }

    fn woke(&mut self) {
        if self.set.iter().any(|set| !set.queue.take_events()) {
            self.polls_until_event = 0;
        }
    }

    fn traffic(&mut self) -> Option<kernel_sim::transport::Traffic> {
        crate::traffic::of(&self.site.device.name, self.site.port)
    }

    fn near_cpus(&self) -> Vec<usize> {
        numa::node_of(&self.site.device.directory).map_or(Vec::new(), numa::cpus)
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let set = self.set.as_ref();
        let mut settings = self.site.settings(set.and_then(|set| set.gid));
        settings.extend(set.map(|set| ("inline", set.pairs[0].pair.inline.to_string())));
        let is_relaxed = set.map(|set| set.settings.relaxed_ordering);
        settings.extend(is_relaxed.map(|it| ("relaxed_ordering", it.to_string())));
        settings
    }
}

impl Set {
    /// Attaches the queue pairs to our group. Switches learn of it only from an IP membership.
    fn join(&mut self, ours: Gid, interface: u32) -> Result<()> {
        let group = group(ours.kind, self.nonce);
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
        self.pairs
            .iter_mut()
            .try_for_each(|it| it.pair.attach(group))
    }
}

#[inline]
fn verb(keys: &[Key], work: &Work) -> Result<Verb> {
    let Some((place, access)) = work.operation.remote() else {
        return Ok(Verb::Send);
    };
    let (key, offset) = (keys.get(place.region as usize), place.offset as u64);
    let key = key.filter(|it| it.allows(access, offset, work.len));
    let Some([address, key]) = key.and_then(|it| it.token) else {
        return Error::refuse("the peer has not exposed these bytes");
    };
    let key = key as u32;
    let remote = Remote { address, key }.at(offset);
    match work.operation {
        Operation::Read(_) => Ok(Verb::Read(remote)),
        Operation::Write(_) => Ok(Verb::Write(remote)),
        Operation::WriteImmediate(_, number) => Ok(Verb::WriteImmediate(remote, number)),
        _ => Error::refuse("a card's queue pairs have no atomics"),
    }
}

#[inline]
fn span(regions: &[Exposed], place: Place, len: usize) -> Result<ibv_sge> {
    let region = regions.get(place.region as usize);
    let span = region.and_then(|region| region.span(place.offset, len));
    span.ok_or_else(|| Error("these bytes are outside our regions".into()))
}

/// The group of the end that has `nonce`, in the ranges kept for an organisation's own use.
fn group(kind: GidKind, nonce: u32) -> Ipv6Addr {
    match kind {
        GidKind::Ipv4 => Ipv4Addr::from_bits(0xefc0_0000 | nonce >> 14).to_ipv6_mapped(),
        _ => Ipv6Addr::from_bits(0xff18 << 112 | u128::from(nonce)),
    }
}
