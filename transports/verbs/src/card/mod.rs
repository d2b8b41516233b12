//! A card's own queue pairs, for the tools that measure it. Each operation is exactly one verb.
#![allow(unsafe_code)]

mod connecting;
mod shared_receives;

use super::abi::*;
use super::address::{Gid, GidKind};
use super::completion::CompletionQueue;
use super::device::{Device, Event};
use super::memory::{Exposed, Remote};
use super::pair::{self, QueuePair, Verb};
use super::rdma_cm::Connections;
use super::site::{Site, random};
use super::{Error, Result, choice, numa};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Endpoint, Finished, Limits, Operation, Place, Receive, Region,
    Settings, Work,
};
use kernel_sim::rma::Key;
use shared_receives::SharedReceives;
use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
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
    /// Whether the user chose the GID.
    has_gid_index: bool,
    /// Whether the user chose the partition.
    has_partition: bool,
    peer_timeout: Duration,
    polls_until_event: u32,
}

/// The queue pairs of one [`Adapter::open`].
struct Set {
    connections: Option<Connections>,
    pairs: Vec<Pair>,
    shared: Option<SharedReceives>,
    /// Each pair's index, by its number.
    indices: BTreeMap<u32, u32>,
    regions: Vec<Exposed>,
    queue: Arc<CompletionQueue>,
    settings: Settings,
    /// Numbers our first packet and our multicast group.
    nonce: u32,
    /// Our GID, once we are connected.
    gid: Option<Gid>,
    /// The socket that keeps us in the IP group under a RoCE v2 multicast group.
    membership: Option<UdpSocket>,
}

struct Pair {
    pair: QueuePair,
    /// Those of the peer's regions, once we are connected.
    keys: Option<Vec<Key>>,
    // Cards round their depths up, each its own way, so we count for ourselves.
    works: usize,
    /// With a shared receive queue, the first pair counts for all.
    receives: usize,
    unsignalled: u64,
}

impl Card {
    /// Opens the port that `options` choose.
    pub fn open(options: &Options) -> Result<Self> {
        let (site, entries) = (choice::best(options)?, Vec::new());
        Ok(Self {
            set: None,
            entries,
            site,
            has_gid_index: options.gid_index.is_some(),
            has_partition: options.partition_key.is_some(),
            peer_timeout: options.peer_timeout,
            polls_until_event: 0,
        })
    }

    /// Checks `settings` against the card, and returns the completions that may be outstanding.
    fn admit(&self, settings: &Settings) -> Result<u32> {
        let (limits, card) = (self.limits(), &self.site.device.attributes);
        settings.check("the card", limits, card.max_qp, self.site.partitions.into())?;
        let is_infiniband = self.site.address.gids[0].kind == GidKind::InfiniBand;
        if settings.multicast && is_infiniband && settings.rendezvous.is_none() {
            return Error::refuse("on InfiniBand, multicast needs rdma_cm (-R) to join a group");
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
            self.has_partition = true;
        }
        let device = &self.site.device;
        let mut set = Set {
            connections: (settings
                .rendezvous
                .map(|_| Connections::new(settings, self.peer_timeout)))
            .transpose()?,
            pairs: Vec::new(),
            shared: (settings
                .shares_receives
                .then(|| SharedReceives::new(device, settings.receive_depth * settings.count)))
            .transpose()?,
            indices: BTreeMap::new(),
            regions: Vec::new(),
            queue: CompletionQueue::new(device, entries)?,
            settings: settings.clone(),
            nonce: random()?,
            gid: None,
            membership: None,
        };
        let mut keys = Vec::new();
        for index in 0..settings.count {
            let shared = set.shared.as_ref().map(|it| &it.queue);
            let pair = QueuePair::new(&set.queue, shared, &self.site, settings)?;
            set.indices.insert(pair.number(), index);
            set.pairs.push(Pair {
                pair,
                keys: None,
                works: 0,
                receives: 0,
                unsignalled: 0,
            });
        }
        for (region, access) in regions {
            let exposed = expose(device, region, *access, settings)?;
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
        let address = self.publish(&set, keys)?;
        self.set = Some(set);
        Ok(address)
    }

    fn connect(&mut self, address: &str) -> Result<()> {
        self.connect_published(address)
    }

    fn rendezvous(&mut self) -> Result<()> {
        let traffic_class = self.site.traffic_class(self.site.address.gids[0].kind);
        let partition = self.has_partition.then_some(self.site.partition);
        let service_level = self.site.service_level;
        let set = self.set()?;
        let Some((connections, rendezvous)) = set.connections.as_mut().zip(set.settings.rendezvous)
        else {
            return Error::refuse("these queue pairs were not opened for rdma_cm");
        };
        (connections.service_level, connections.partition) = (service_level, partition);
        match set.settings.multicast {
            // They join their groups once they know the peer's.
            true => Ok(()),
            false => connections.establish(
                set.pairs.iter_mut().map(|it| &mut it.pair),
                rendezvous,
                traffic_class,
            ),
        }
    }

    fn endpoints(&self, region: u8) -> Vec<Endpoint> {
        (self.set.as_ref()).map_or_else(Vec::new, |set| self.endpoints_of(set, region))
    }

    fn connect_endpoints(&mut self, theirs: &[Endpoint]) -> Result<()> {
        self.set()?.check_count(theirs.len())?;
        (theirs.iter().enumerate()).try_for_each(|(index, it)| self.connect_endpoint(index, it))
    }

    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<()> {
        let longest = self.site.address.message as usize;
        let has_atomics = self.site.device.atomic_access() != 0;
        let set = self.set()?;
        let (regions, settings) = (&set.regions, &set.settings);
        let Some(pair @ Pair { keys: Some(_), .. }) = set.pairs.get_mut(pair as usize) else {
            return Error::refuse(format!("queue pair {pair} is not connected"));
        };
        if pair.works + batch.len() > settings.send_depth as usize {
            return Error::refuse("the send queue is full");
        }
        let mut translate = |work: &Work| {
            settings.check_work(work, longest)?;
            let verb = verb(pair.keys.as_deref().unwrap_or_default(), work, has_atomics)?;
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
        let (index, sharers) = set.receiver(pair);
        let Some(pair) = set
            .pairs
            .get_mut(index)
            .filter(|_| pair < set.settings.count)
        else {
            return Error::refuse(format!("there is no queue pair {pair}"));
        };
        pair.receives += batch.len();
        if pair.receives > set.settings.receive_depth as usize * sharers {
            return Error::refuse("the receive queue is full");
        }
        let mut checked = Ok(());
        let receives = batch.iter().map_while(|it| {
            let local = span(&set.regions, it.local, it.len).map_err(|why| checked = Err(why));
            Some((it.id, local.ok()?))
        });
        // SAFETY: as in `post`.
        let posted = unsafe {
            match &mut set.shared {
                Some(shared) => shared.post(receives),
                None => pair.pair.post_receives(receives),
            }
        };
        posted.and(checked)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool> {
        let Some(set) = &mut self.set else {
            return Ok(false);
        };
        set.queue.poll(&mut self.entries)?;
        for entry in &self.entries {
            set.queue.outcome(entry)?;
            let index = set.indices[&entry.qp_num];
            let finished = if entry.opcode & IBV_WC_RECV == 0 {
                set.pairs[index as usize].works -= (entry.wr_id >> ID_BITS) as usize;
                Finished::Work
            } else {
                let (receiver, _) = set.receiver(index);
                set.pairs[receiver].receives -= 1;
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
        let path_mtu = set.and_then(|set| set.connections.as_ref()?.mtu);
        settings.extend(path_mtu.map(|it| ("rdma_cm_mtu", it.to_string())));
        settings.extend(self.site.device.is_iwarp.then(|| ("iwarp", "true".into())));
        let is_relaxed = set.map(|set| set.settings.relaxed_ordering);
        settings.extend(is_relaxed.map(|it| ("relaxed_ordering", it.to_string())));
        settings
    }
}

impl Set {
    /// The pair that counts the receives of `pair`, and for how many it does.
    #[inline]
    fn receiver(&self, pair: u32) -> (usize, usize) {
        match self.shared {
            Some(_) => (0, self.pairs.len()),
            None => (pair as usize, 1),
        }
    }
}

fn expose(
    device: &Arc<Device>,
    region: &Region,
    access: Access,
    settings: &Settings,
) -> Result<Exposed> {
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    let manner = flag(settings.relaxed_ordering, IBV_ACCESS_RELAXED_ORDERING)
        | flag(settings.pages_on_demand, IBV_ACCESS_ON_DEMAND);
    // On iWARP, the answer to a read is a remote write.
    let manner = manner | flag(device.is_iwarp, IBV_ACCESS_REMOTE_WRITE);
    Exposed::new(device, region.clone(), access, manner).map_err(|error| {
        match settings.pages_on_demand {
            true => Error(format!("{} has no on-demand paging ({error})", device.name)),
            false => error,
        }
    })
}

#[inline]
fn verb(keys: &[Key], work: &Work, has_atomics: bool) -> Result<Verb> {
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
        Operation::Atomic(_, change) if has_atomics => Ok(Verb::Atomic(remote, change)),
        Operation::Atomic(..) => Error::refuse("the card has no atomics"),
        Operation::Send => Ok(Verb::Send),
    }
}

#[inline]
fn span(regions: &[Exposed], place: Place, len: usize) -> Result<ibv_sge> {
    let region = regions.get(place.region as usize);
    let span = region.and_then(|region| region.span(place.offset, len));
    span.ok_or_else(|| Error("these bytes are outside our regions".into()))
}
