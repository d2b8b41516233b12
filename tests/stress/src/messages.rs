//! Rounds of messages of random size, tag and order, through the embedded or the mounted device.
//!
//! A round's plan comes from the seed, so the receiver knows every field and byte that is due.

use crate::Result;
use crate::processes::Footprint;
use dev_mpi::client::FileRing;
use dev_mpi::{ANY, Buffer, Kind, Pattern, Ring, Slot, Status};
use measure::{cli, say};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use std::{env, fs};

/// Longer than any transport's staging ring, frame or read.
const LONGEST: u32 = 1280 << 10;
/// The most bytes in a round: more than a peer's credit.
const ROUND_BYTES: u32 = 4 << 20;
/// The longest message of a round, and how many rounds in 1,000 have it.
const CEILINGS: [(u32, u32); 6] = [
    (64, 500),
    (256, 350),
    (2 << 10, 120),
    (20 << 10, 16),
    (80 << 10, 6),
    (LONGEST, 8),
];
/// Follows each message in its buffer, and must stay.
const GUARD: [u8; 8] = *b"<guard!>";
const ROOM: usize = LONGEST as usize + GUARD.len();
/// With `--flat`, each of this many parts of the run has new buffers and ends with a measurement.
const PARTS: u64 = 10;
/// Unexpected messages and their spare buffers may take twice a peer's credit, at any time.
const SLACK_KIB: u64 = 6 << 10;
/// The same buffers may straddle one more segment of device memory.
const SLACK_DESCRIPTORS: usize = 1;

#[derive(clap::Args)]
pub struct Options {
    /// Messages for each rank to receive
    #[arg(long)]
    count: u64,

    /// Decides every message
    #[arg(long)]
    seed: u64,

    /// The most messages that a rank sends in a round
    #[arg(long, default_value = "256", value_parser = cli::count::<u32>)]
    depth: u32,

    /// Fail if memory or descriptors grow after the first tenth
    #[arg(long)]
    flat: bool,
}

/// Slot `2 * i` sends from buffer `2 * i`, and the slot after it receives.
enum Host {
    Embedded(Box<Ring>),
    Mounted(FileRing),
}

impl Host {
    /// The device of `devmpi exec`, or else an embedded one, with the rank and the job's size.
    fn open(slots: usize, random: &mut SmallRng) -> Result<(Self, u32, u32)> {
        let Some(path) = env::var_os("DEVMPI_DEVICE") else {
            let mut ring = Box::new(Ring::open(slots)?);
            let (rank, size) = (ring.endpoint().rank(), ring.endpoint().size());
            return Ok((Self::Embedded(ring), rank, size));
        };
        let rank: u32 = env::var("DEVMPI_RANK")?.parse()?;
        let file = fs::File::options().read(true).write(true).open(path)?;
        let ring = FileRing::new(file, kind_of(rank, random), ROOM, slots)?;
        Ok((Self::Mounted(ring), rank, env::var("DEVMPI_SIZE")?.parse()?))
    }

    /// Gives an embedded ring buffers of both kinds. Device memory is new each time, so that peers
    /// map and forget it.
    fn renew(&mut self, rank: u32, slots: usize, random: &mut SmallRng) -> Result {
        if let Self::Embedded(ring) = self {
            for index in 0..slots {
                let kind = kind_of(rank, random);
                // A second `calloc` would touch pages that the first did not.
                if kind == Kind::Device || ring.buffer(index).is_none_or(<[u8]>::is_empty) {
                    ring.set(index, *ring.slot(index), Buffer::new(kind, ROOM)?)?;
                }
            }
        }
        Ok(())
    }

    fn arm(&mut self, index: usize, slot: Slot) {
        match self {
            Self::Embedded(ring) => *ring.slot_mut(index) = slot,
            Self::Mounted(ring) => ring.set(index, slot, index),
        }
    }

    fn slot(&mut self, index: usize) -> (Slot, &mut [u8]) {
        match self {
            Self::Embedded(ring) => (
                *ring.slot(index),
                ring.buffer_mut(index).expect("no slot is in flight"),
            ),
            Self::Mounted(ring) => (*ring.slot(index), ring.buffer_mut(index)),
        }
    }

    /// Runs every armed slot. A truncation fails the command too, so only the slots can tell.
    fn go(&mut self, polls_first: bool) {
        match self {
            Self::Embedded(ring) if polls_first => drop((ring.poll(), ring.wait(), ring.go())),
            Self::Embedded(ring) => drop(ring.go()),
            Self::Mounted(ring) => drop(ring.go()),
        }
    }
}

/// Ranks draw the same numbers, and yet every pair of kinds comes up.
fn kind_of(rank: u32, random: &mut SmallRng) -> Kind {
    [Kind::Device, Kind::Malloc][random.random::<u64>() as usize >> (rank % 32) & 1]
}

#[derive(Clone, Copy)]
struct Message {
    number: u64,
    len: u32,
    tag: u32,
    comm: u32,
}

/// Every rank follows the same plan, each with a pattern of its own.
struct Rank {
    host: Host,
    random: SmallRng,
    rank: u32,
    size: u32,
    seed: u64,
    messages: u64,
    bytes: u64,
}

impl Rank {
    fn pattern(&self, sender: u32) -> Pattern {
        let seed = self.seed ^ u64::from(sender) << 56;
        Pattern { seed, bodies: 0 }
    }

    /// Sends `lens` in order, and receives as many in order with wildcards, or else shuffled.
    fn round(&mut self, lens: &[u32]) -> Result {
        let next = (self.rank + 1) % self.size;
        let before = (self.rank + self.size - 1) % self.size;
        let (ours, theirs) = (self.pattern(self.rank), self.pattern(before));
        let random = &mut self.random;
        let tag_mask = *[0, 3, 255, ANY >> 1].choose(random).expect("not empty");
        let sent = (self.messages..).zip(lens).map(|(number, &len)| Message {
            number,
            len,
            tag: random.random::<u32>() & tag_mask,
            comm: random.random_range(0..2),
        });
        let sent = Vec::from_iter(sent);
        let in_order = random.random_bool(0.5);
        let due = if in_order {
            sent.clone()
        } else {
            shuffled(&sent, random)
        };
        for (index, (sent, due)) in sent.iter().zip(&due).enumerate() {
            let source = &mut self.host.slot(2 * index).1[..sent.len as usize];
            ours.write(sent.number, source);
            let (send, comm) = (Slot::send(next, sent.tag, sent.len), sent.comm);
            self.host.arm(2 * index, Slot { comm, ..send });

            let chance: u32 = random.random();
            let or_any = |value, is_any| if is_any { ANY } else { value };
            // In a larger job, a receive from any rank would not notice this one's death.
            let from = or_any(before, self.size == 2 && chance & 3 == 0);
            let tag = or_any(due.tag, in_order && chance >> 2 & 3 == 0);
            let room = match chance >> 4 & 63 {
                0 => due.len / 2,
                1..32 => due.len,
                _ => LONGEST,
            };
            let sink = self.host.slot(2 * index + 1).1;
            sink[room.min(due.len) as usize..][..GUARD.len()].copy_from_slice(&GUARD);
            let (receive, comm) = (Slot::receive(from, tag, room), due.comm);
            self.host.arm(2 * index + 1, Slot { comm, ..receive });
        }
        self.host.go(random.random_ratio(1, 8));

        // What is reported as good is checked even in the round that loses a peer.
        let mut is_lost = false;
        for (index, due) in due.iter().enumerate() {
            let send = self.host.slot(2 * index).0;
            let (receive, sink) = self.host.slot(2 * index + 1);
            let has_failed = |it: Slot| it.done == 0 || it.status == Status::PeerLost as u32;
            is_lost |= has_failed(send) || has_failed(receive);
            let wrong = |what| format!("wrong message {}: {what}", due.number);
            if !has_failed(send) && (send.status, send.bytes) != (0, send.count.into()) {
                return Err(wrong(format!("{send:?}")).into());
            }
            if !has_failed(receive) {
                check(due, before, theirs, receive, sink).map_err(wrong)?;
                self.bytes += receive.bytes;
            }
        }
        if is_lost {
            return Err(
                format!("lost a peer or the device after {} messages", self.messages).into(),
            );
        }
        self.messages += lens.len() as u64;
        Ok(())
    }
}

/// What receives get that ask for the envelopes of `sent` in a random order: messages with one
/// envelope never overtake each other.
fn shuffled(sent: &[Message], random: &mut SmallRng) -> Vec<Message> {
    let mut due = sent.to_vec();
    due.shuffle(random);
    let mut places = Vec::from_iter(0..due.len());
    places.sort_by_key(|&place| (due[place].comm, due[place].tag));
    let mut queues = sent.to_vec();
    queues.sort_by_key(|it| (it.comm, it.tag));
    for (place, message) in places.into_iter().zip(queues) {
        due[place] = message;
    }
    due
}

fn check(
    due: &Message,
    from: u32,
    pattern: Pattern,
    slot: Slot,
    sink: &[u8],
) -> Result<(), String> {
    let len = due.len.min(slot.count);
    let status = if len < due.len {
        Status::Truncated
    } else {
        Status::Ok
    };
    if (slot.status, slot.bytes, slot.tag) != (status as u32, len.into(), [due.comm, due.tag, from])
    {
        return Err(format!("{len} bytes of tag {} came as {slot:?}", due.tag));
    }
    let (message, rest) = sink.split_at(len as usize);
    if !rest.starts_with(&GUARD) {
        return Err(format!("bytes were written past its {len}"));
    }
    // A message's front is itself a message of the pattern, since each has a body of its own.
    (pattern.check(due.number, message)).map_err(|mismatch| format!("of {len} bytes, {mismatch}"))
}

pub fn main(options: &Options) -> Result {
    let (mut random, slots) = (
        SmallRng::seed_from_u64(options.seed),
        2 * options.depth as usize,
    );
    let (host, rank, size) = Host::open(slots, &mut random)?;
    let mut this = Rank {
        host,
        random,
        rank,
        size,
        seed: options.seed,
        messages: 0,
        bytes: 0,
    };
    say!("rank {rank} begins");
    let most = |ceiling| options.depth.min(ROUND_BYTES / ceiling);
    let parts = if options.flat { PARTS } else { 1 };
    let mut footprints = Vec::new();
    for part in 1..=parts {
        // The same kinds each time, for footprints that can be compared.
        let mut kinds = SmallRng::seed_from_u64(options.seed);
        this.host.renew(rank, slots, &mut kinds)?;
        let end = options.count * part / parts;
        // These touch every page that a random round could.
        let mut fullest = CEILINGS.iter().filter(|_| options.flat);
        while let left @ 1.. = end - this.messages {
            let random = &mut this.random;
            let mut lens = if let Some(&(ceiling, _)) = fullest.next() {
                vec![ceiling; most(ceiling) as usize]
            } else {
                let ceiling = ceiling(random);
                let count = random.random_range(1..=most(ceiling));
                Vec::from_iter((0..count).map(|_| random.random_range(0..=ceiling)))
            };
            lens.truncate(left as usize);
            this.round(&lens)?;
        }
        footprints.push(Footprint::of_this_process()?);
    }
    let first = footprints[0];
    let resident = footprints.iter().map(|it| it.resident_kib).max();
    let descriptors = footprints.iter().map(|it| it.descriptors).max();
    let (resident, descriptors) = resident.zip(descriptors).expect("there is a part");
    say!(
        "rank {rank} checked {} messages, {} bytes; first and most: {} and {resident} KiB, \
         {} and {descriptors} descriptors",
        this.messages,
        this.bytes,
        first.resident_kib,
        first.descriptors,
    );
    if resident > first.resident_kib + SLACK_KIB
        || descriptors > first.descriptors + SLACK_DESCRIPTORS
    {
        return Err(format!("the footprint is not flat: {footprints:?}").into());
    }
    Ok(())
}

fn ceiling(random: &mut SmallRng) -> u32 {
    let chosen = CEILINGS.choose_weighted(random, |it| it.1);
    chosen.expect("the weights are positive").0
}
