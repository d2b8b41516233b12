//! Collective reads and writes. Where ranks have small pieces that lie close together, *two-phase
//! I/O* gives each of several *aggregators* a window of the file, which it reads or writes at once
//! on behalf of all.
//!
//! It goes in rounds, each of which begins with a [`Header`] from every rank to every rank. Two ranks
//! exchange data only as their own two headers say. So a rank that has lost a peer can finish its
//! round and leave, with empty headers for the next, and nobody waits for it in vain.

use super::access::{Access, Stretch};
use super::failure::{code_of, first_among};
use super::hints::Hints;
use super::storage::{Direction, Storage, pays_to_sieve, span_of};
use crate::collective::Team;
use crate::datatype::{Data, Stride};
use crate::engine::Scratch;
use crate::error::{Error, Result};
use kernel_sim::memory::Sink;
use std::ops::Range;
use zerocopy::{FromBytes, IntoBytes};

/// Pieces that are further apart, or longer, are worth a system call each.
const MAX_SPACING: u64 = 32 << 10;
/// Up to so many ranks do better to sieve the same bytes than to pass them on.
pub const MAX_SIEVING_READERS: usize = 3;
const NOWHERE: u64 = u64::MAX;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    /// 0 if the header did not come.
    is_there: u64,
    /// See [`code_of`].
    failure: u64,
    /// The sender's next offset after this round, or [`NOWHERE`].
    next: u64,
    /// In the first round, the offset after the sender's last byte, and its number of runs.
    /// Later `runs` only tells whether it has anything for any aggregator.
    end: u64,
    runs: u64,
    /// What it has for the receiver's window.
    strides: u64,
    bytes: u64,
}

pub struct Collective<'a> {
    pub team: &'a Team,
    pub storage: &'a Storage,
    pub direction: Direction,
    pub hints: Hints,
    pub is_atomic: bool,
}

/// One rank's runs in one window, and where they are in a packed buffer.
#[derive(Clone, Default)]
struct Share {
    strides: Vec<Stride>,
    packed: Range<usize>,
}

impl Share {
    fn of<'a>(&self, buffer: Sink<'a>) -> Sink<'a> {
        buffer.part(self.packed.start, self.packed.len())
    }
}

impl Collective<'_> {
    /// Returns how many bytes of the file this rank's access moved. Any rank's error fails all.
    pub async fn run(&self, mut access: Result<&mut Access>) -> Result<usize> {
        let mut own = Header {
            is_there: 1,
            failure: code_of(&access),
            next: NOWHERE,
            ..Header::default()
        };
        if let Ok((cursor, _)) = access.as_mut().map(|it| it.parts())
            && let Some(first) = cursor.next
        {
            (own.next, (own.end, own.runs)) = (first, cursor.survey());
        }
        let all = self.exchange(|_| own).await;
        let verdict = self.verdict(&all).await;
        let access = access?;
        verdict?;
        if self.pays_to_aggregate(&all) {
            return self.aggregate(access, all).await;
        }
        let moved = access.run_alone(self.storage, self.is_atomic);
        own.failure = code_of(&moved);
        let all = self.exchange(|_| own).await;
        moved.and_then(|len| first_among(all.iter().map(|it| it.failure)).map(|()| len))
    }

    /// Every rank's header for this one. A lost rank's is all zeros.
    async fn exchange(&self, header_for: impl Fn(usize) -> Header) -> Vec<Header> {
        let Team { rank, size, .. } = *self.team;
        let mut headers = Vec::from_iter(
            (0..size)
                .map(header_for)
                .chain((0..size).map(|_| Header::default())),
        );
        headers[size + rank] = headers[rank];
        let (all, len) = (Data::of(headers.as_mut_bytes()), size_of::<Header>());
        let header = |index: usize| all.part(index * len..(index + 1) * len);
        // All sends come first, so that either all or none of them tell of a failure.
        self.team
            .others()
            .for_each(|to| self.team.send(to, header(to)));
        self.team
            .others()
            .for_each(|from| self.team.receive(from, header(size + from)));
        self.team.finish().await;
        headers.drain(..size);
        headers
    }

    /// Ends a round. After an error there is no other.
    async fn verdict(&self, headers: &[Header]) -> Result {
        match self.team.failure() {
            Some(error) => Err(self.withdraw(error.clone()).await),
            None => first_among(headers.iter().map(|it| it.failure)),
        }
    }

    /// Leaves because of a lost rank. Others may not know yet, and expect another header.
    pub async fn withdraw(&self, error: Error) -> Error {
        self.team
            .others()
            .for_each(|to| self.team.send(to, Data::of(&mut [])));
        self.team.finish().await;
        error
    }

    fn pays_to_aggregate(&self, all: &[Header]) -> bool {
        let active = all.iter().filter(|it| it.next != NOWHERE);
        let (ranks, start) = (
            active.clone().count() as u64,
            active.clone().map(|it| it.next).min(),
        );
        let span =
            (active.clone().map(|it| it.end).max().unwrap_or(0)).saturating_sub(start.unwrap_or(0));
        let runs: u64 = active.clone().map(|it| it.runs).sum();
        let spans = active.fold(0, |sum, it| {
            it.end.saturating_sub(it.next).saturating_add(sum)
        });
        let pays = ranks > 1
            && span / runs < MAX_SPACING
            && match self.direction {
                Direction::Read => spans / MAX_SIEVING_READERS as u64 > span,
                Direction::Write => spans > span || span / ranks < MAX_SPACING,
            };
        ranks > 0 && !self.is_atomic && self.hints.collective_buffering.unwrap_or(pays)
    }

    async fn aggregate(&self, access: &mut Access, mut all: Vec<Header>) -> Result<usize> {
        let (team, window, aggregators) =
            (self.team, self.hints.cb_buffer_size, self.hints.cb_nodes);
        let (mut cursor, data) = access.parts();
        // A read stops at the end of the file.
        let end = match self.direction {
            Direction::Read => self.storage.size(),
            Direction::Write => Ok(NOWHERE),
        };
        let (end, mut outcome) = (*end.as_ref().unwrap_or(&0), end.map(drop));
        let mut outgoing = vec![Share::default(); team.size];
        loop {
            let lowest = all.iter().map(|it| it.next).min().unwrap_or(NOWHERE);
            let (first, mut own_start) = (cursor.done, 0);
            for index in 0..aggregators {
                // A window always goes to the same aggregator, whose cache and locks stay useful.
                let number = (lowest / window).saturating_add(index);
                let (rank, start) = (
                    number % aggregators * team.size as u64 / aggregators,
                    number.saturating_mul(window),
                );
                let share = &mut outgoing[rank as usize];
                let taken = cursor.take(
                    start..end.min(start.saturating_add(window)),
                    &mut share.strides,
                );
                share.packed = taken.start - first..taken.end - first;
                own_start = if rank as usize == team.rank {
                    start
                } else {
                    own_start
                };
            }
            let header_for = |rank: usize| Header {
                is_there: 1,
                failure: code_of(&outcome),
                next: cursor.next.filter(|&next| next < end).unwrap_or(NOWHERE),
                end: 0,
                runs: (cursor.done > first).into(),
                strides: outgoing[rank].strides.len() as u64,
                bytes: outgoing[rank].packed.len() as u64,
            };
            all = self.exchange(header_for).await;
            let mut stretch = Stretch::new(team.mpi, self.direction, data, first..cursor.done);
            let moved = self
                .round(own_start, &all, &mut outgoing, stretch.bytes())
                .await;
            if let Err(error) = self.verdict(&all).await {
                return outcome.and(Err(error));
            } else if self.direction == Direction::Read {
                stretch.deliver(cursor.done - first);
            }
            if all.iter().all(|it| it.runs == 0 && it.next == NOWHERE) {
                return Ok(cursor.done);
            }
            outcome = moved;
        }
    }

    /// Moves the data of one round. This rank's window, if it has one, begins at `start`.
    async fn round(
        &self,
        start: u64,
        headers: &[Header],
        outgoing: &mut [Share],
        own: Sink<'_>,
    ) -> Result {
        let (team, writes) = (self.team, self.direction == Direction::Write);
        let mut len = 0;
        let mut incoming = Vec::from_iter(headers.iter().enumerate().map(|(rank, header)| {
            if rank == team.rank {
                return std::mem::take(&mut outgoing[rank]);
            }
            let (strides, first) = (vec![Stride::default(); header.strides as usize], len);
            len += header.bytes as usize;
            Share {
                strides,
                packed: first..len,
            }
        }));
        let mut others = Scratch::new(team.mpi, len);
        let others = Sink::from(others.bytes());
        let is_there = |rank: usize| headers[rank].is_there != 0;
        let aggregators = Vec::from_iter(
            team.others()
                .filter(|&it| is_there(it) && !outgoing[it].packed.is_empty()),
        );
        let clients = Vec::from_iter(team.others().filter(|&it| headers[it].bytes > 0));
        for &rank in &aggregators {
            team.send(rank, Data::of(outgoing[rank].strides.as_mut_bytes()));
            if writes {
                team.send(rank, outgoing[rank].of(own).into());
            }
        }
        for &rank in &clients {
            team.receive(rank, Data::of(incoming[rank].strides.as_mut_bytes()));
            if writes {
                team.receive(rank, incoming[rank].of(others).into());
            }
        }
        team.finish().await;
        // From here on the window begins with its first byte of data, so that its image is short.
        let offsets = incoming
            .iter()
            .flat_map(|it| &it.strides)
            .map(|it| it.offset);
        let first = offsets.min().unwrap_or(0);
        let strides = incoming.iter_mut().flat_map(|it| &mut it.strides);
        strides.for_each(|it| it.offset -= first);
        let start = start + first as u64;
        let shares = incoming
            .iter()
            .enumerate()
            .filter(|it| !it.1.packed.is_empty());
        let shares = shares.map(|(rank, it)| {
            (
                &it.strides[..],
                it.of(if rank == team.rank { own } else { others }),
            )
        });
        let shares = Vec::from_iter(shares);
        let result = match (shares.is_empty() || team.failure().is_some(), writes) {
            (true, _) => Ok(()),
            (false, true) => self.write_window(start, &shares),
            (false, false) => self.read_window(start, &shares),
        };
        if !writes {
            clients
                .iter()
                .for_each(|&rank| team.send(rank, incoming[rank].of(others).into()));
            aggregators
                .iter()
                .for_each(|&rank| team.receive(rank, outgoing[rank].of(own).into()));
            team.finish().await;
        }
        result
    }

    fn read_window(&self, start: u64, shares: &[(&[Stride], Sink)]) -> Result {
        let strides = || shares.iter().flat_map(|it| it.0);
        let len = span_of(strides()).end;
        if !pays_to_sieve(len, strides()) {
            let read = |&(strides, into)| self.storage.read_strides(start, strides, into).map(drop);
            return shares.iter().try_for_each(read);
        }
        let mut image = Scratch::new(self.team.mpi, len as usize);
        self.storage.read_padded(start, image.bytes())?;
        shares
            .iter()
            .for_each(|&(strides, into)| Data::of(image.bytes()).gather(strides, into));
        Ok(())
    }

    fn write_window(&self, start: u64, shares: &[(&[Stride], Sink)]) -> Result {
        let strides = shares.iter().flat_map(|it| it.0);
        let len = span_of(strides.clone()).end;
        let mut image = Scratch::new(self.team.mpi, len as usize);
        shares
            .iter()
            .for_each(|(strides, from)| Data::of(image.bytes()).scatter(strides, from.source()));
        let (runs, image) = (union(strides, len), image.bytes());
        if runs.len() == 1 {
            return self.storage.write(start, (&*image).into());
        }
        let mut packed = Scratch::new(self.team.mpi, runs.iter().map(|it| it.bytes()).sum());
        Data::of(image).gather(&runs, packed.bytes().into());
        self.storage
            .write_strides(start, &runs, packed.bytes().into())
    }
}

/// The runs that any of `strides` covers, all of which lie below `end`. They may overlap,
/// so adding up their lengths would not tell whether they leave gaps.
fn union<'a>(strides: impl Iterator<Item = &'a Stride> + Clone, end: u64) -> Vec<Stride> {
    let bits = strides
        .clone()
        .fold(0, |bits, it| bits | it.offset as u64 | it.len | it.step);
    let grain = bits.trailing_zeros();
    let mut covered = vec![0_u8; (end >> grain) as usize];
    for stride in strides {
        let [first, len, step, span] =
            [stride.offset as u64, stride.len, stride.step, stride.span()]
                .map(|it| (it >> grain) as usize);
        let runs = covered[first..first + span].chunks_mut(step);
        match len {
            1 => runs.for_each(|run| run[0] = 1),
            _ => runs.for_each(|run| run[..len].fill(1)),
        }
    }
    if !covered.contains(&0) {
        return vec![Stride::run(0, end)];
    }
    let (mut runs, mut offset) = (Vec::new(), 0);
    for alike in covered.chunk_by(u8::eq) {
        let len = (alike.len() as u64) << grain;
        runs.extend((alike[0] == 1).then(|| Stride::run(offset as i64, len)));
        offset += len;
    }
    runs
}
