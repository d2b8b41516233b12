//! The two queues of MPI's matching: posted receives, and unexpected messages.

use super::request::{ANY, Envelope};
use rustc_hash::FxHashMap;
use std::iter::successors;

/// Places that a search looks at one by one before it puts them in the index.
const SCAN: usize = 8;
/// The ways to use wildcards: bit 0 for any tag, and bit 1 for any peer.
const SHAPES: usize = 4;
const EXACT: usize = 0;
const END: u32 = u32::MAX;

/// Where an entry is, until the next push.
#[derive(Clone, Copy)]
pub struct Spot(usize);

/// Finds the oldest entry that matches an envelope.
///
/// Traffic that comes in order touches only the front. Entries that searches keep passing over go,
/// once, into an index, so a search never grows with the queue.
#[derive(smart_default::SmartDefault)]
pub struct Queue<T, const OF_RECEIVES: bool> {
    /// By age. Removing an entry leaves a hole.
    entries: Vec<(Envelope, Option<T>)>,
    /// All before this are holes.
    front: usize,
    live: usize,
    /// All before this are holes, or in the index.
    indexed: usize,
    /// A receive is under its own envelope, and a message under each shape that was searched for.
    index: [Option<Chains>; SHAPES],
}

pub type Posted = Queue<u32, true>;
pub type Unexpected<T> = Queue<T, false>;

/// For each key, the places of its entries from old to new. They may have become holes.
#[derive(Default)]
struct Chains {
    ends: FxHashMap<Envelope, [u32; 2]>,
    next: Vec<u32>,
}

impl Chains {
    fn append(&mut self, key: Envelope, place: usize) {
        self.next.resize(place + 1, END);
        let place = place as u32;
        let [_, last] = self.ends.entry(key).or_insert([place; 2]);
        if *last != place {
            self.next[std::mem::replace(last, place) as usize] = place;
        }
    }

    /// The first place under `key` that is no hole. The holes before it are never looked at again.
    fn first(&mut self, key: Envelope, is_hole: impl Fn(usize) -> bool) -> Option<usize> {
        let [first, last] = self.ends.get_mut(&key)?;
        while is_hole(*first as usize) {
            if first == last {
                return None;
            }
            *first = self.next[*first as usize];
        }
        Some(*first as usize)
    }
}

fn shape_of(receive: Envelope) -> usize {
    usize::from(receive.tag == ANY) | usize::from(receive.peer == ANY) << 1
}

/// The receive of this shape that accepts `message`.
fn widen(message: Envelope, shape: usize) -> Envelope {
    Envelope {
        tag: if shape & 1 == 0 { message.tag } else { ANY },
        peer: if shape & 2 == 0 { message.peer } else { ANY },
        comm: message.comm,
    }
}

impl<T, const OF_RECEIVES: bool> Queue<T, OF_RECEIVES> {
    #[inline]
    fn matches((envelope, item): &(Envelope, Option<T>), sought: Envelope) -> bool {
        item.is_some()
            && match OF_RECEIVES {
                true => envelope.accepts(sought),
                false => sought.accepts(*envelope),
            }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    pub fn len(&self) -> usize {
        self.live
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, item: T) {
        if self.live == 0 || self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push((envelope, Some(item)));
        self.live += 1;
    }

    /// Closes the holes once they are half of all, so that each push pays for one move at most.
    #[inline(never)]
    fn make_room(&mut self) {
        if self.live == 0 {
            self.entries.clear();
        } else if self.live <= self.entries.len() / 2 {
            self.entries.retain(|(_, item)| item.is_some());
        } else {
            return;
        }
        self.front = 0;
        if std::mem::take(&mut self.indexed) > 0 {
            self.index = Default::default();
        }
    }

    /// Removes the oldest match.
    #[inline(always)]
    pub fn take(&mut self, sought: Envelope) -> Option<(Envelope, T)> {
        let first = self.entries.get_mut(self.front)?;
        if !Self::matches(first, sought) {
            return self.take_out_of_order(sought.peer, sought.tag, sought.comm);
        }
        (self.front, self.live) = (self.front + 1, self.live - 1);
        Some((first.0, first.1.take()?))
    }

    /// Takes the envelope in parts, so that the common case need not put it in memory.
    #[inline(never)]
    fn take_out_of_order(&mut self, peer: u32, tag: u32, comm: u32) -> Option<(Envelope, T)> {
        self.find(Envelope { peer, tag, comm })
            .map(|spot| self.remove(spot))
    }

    /// The oldest match.
    pub fn find(&mut self, sought: Envelope) -> Option<Spot> {
        if self.oldest()?.0 < self.indexed {
            let is_in_use = self.index.each_ref().map(Option::is_some);
            let is_wanted = |&shape: &usize| match OF_RECEIVES {
                true => is_in_use[shape],
                false => shape == shape_of(sought),
            };
            let shapes = (0..SHAPES).filter(is_wanted);
            let firsts = shapes.filter_map(|shape| self.first(shape, widen(sought, shape)));
            if let Some(place) = firsts.min() {
                return Some(Spot(place));
            }
        }
        let start = self.front.max(self.indexed);
        let mut rest = start..self.entries.len();
        let found = rest.find(|&place| Self::matches(&self.entries[place], sought));
        self.index_if_far(found.unwrap_or(self.entries.len()));
        found.map(Spot)
    }

    /// The oldest indexed entry under `key`.
    fn first(&mut self, shape: usize, key: Envelope) -> Option<usize> {
        let entries = &self.entries;
        let chains = self.index[shape].get_or_insert_with(|| {
            let mut chains = Chains::default();
            if !OF_RECEIVES {
                chains.ends.reserve(self.live);
                for place in (self.front..self.indexed).filter(|&it| entries[it].1.is_some()) {
                    chains.append(widen(entries[place].0, shape), place);
                }
            }
            chains
        });
        chains.first(key, |place| entries[place].1.is_none())
    }

    fn index_if_far(&mut self, end: usize) {
        let places = self.front.max(self.indexed)..end;
        if places.len() <= SCAN {
            return;
        }
        self.indexed = end;
        for place in places.filter(|&place| self.entries[place].1.is_some()) {
            let envelope = self.entries[place].0;
            if OF_RECEIVES {
                let chains = self.index[shape_of(envelope)].get_or_insert_default();
                chains.ends.reserve(end - place);
                chains.append(envelope, place);
                continue;
            }
            for (shape, chains) in self.index.iter_mut().enumerate() {
                (chains.iter_mut()).for_each(|it| it.append(widen(envelope, shape), place));
            }
        }
    }

    pub fn get(&self, spot: Spot) -> (Envelope, &T) {
        let (envelope, item) = &self.entries[spot.0];
        (*envelope, item.as_ref().expect("it was just found"))
    }

    pub fn remove(&mut self, spot: Spot) -> (Envelope, T) {
        let (envelope, item) = &mut self.entries[spot.0];
        self.live -= 1;
        self.front += usize::from(spot.0 == self.front);
        (*envelope, item.take().expect("it was just found"))
    }

    /// Puts `item` in an entry's place.
    pub fn replace(&mut self, spot: Spot, item: T) {
        self.entries[spot.0].1 = Some(item);
    }

    pub fn newest_first(&mut self) -> impl Iterator<Item = (Envelope, &mut T)> {
        let entries = self.entries[self.front..].iter_mut().rev();
        entries.filter_map(|(envelope, item)| Some((*envelope, item.as_mut()?)))
    }

    /// The oldest entry of all.
    pub fn oldest(&mut self) -> Option<Spot> {
        while self.entries.get(self.front)?.1.is_none() {
            self.front += 1;
        }
        Some(Spot(self.front))
    }

    /// The entry pushed with exactly this envelope that `is_it` picks out.
    pub fn locate(&mut self, envelope: Envelope, is_it: impl Fn(&T) -> bool) -> Option<Spot> {
        self.index_if_far(self.entries.len());
        let shape = if OF_RECEIVES {
            shape_of(envelope)
        } else {
            EXACT
        };
        let first = (self.indexed > 0).then(|| self.first(shape, envelope));
        let chain = successors(first.flatten(), |&place| {
            let next = self.index[shape].as_ref()?.next[place];
            (next != END).then_some(next as usize)
        });
        let mut places = chain.chain(self.front.max(self.indexed)..self.entries.len());
        let found = places.find(|&place| {
            matches!(&self.entries[place], (its, Some(item)) if *its == envelope && is_it(item))
        });
        found.map(Spot)
    }

    /// Removes every entry whose envelope is `doomed`, oldest first.
    pub fn take_all(&mut self, doomed: impl Fn(Envelope) -> bool) -> Vec<T> {
        let entries = self.entries.iter_mut().filter(|entry| doomed(entry.0));
        let taken: Vec<_> = entries.filter_map(|entry| entry.1.take()).collect();
        self.live -= taken.len();
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    /// Queues grow and shrink in waves, so that the index is made, used, and dropped with the holes.
    fn agrees_with_a_list<const OF_RECEIVES: bool>(seed: u64) {
        let mut random = SmallRng::seed_from_u64(seed);
        let (mut queue, mut list) = (Queue::<u32, OF_RECEIVES>::default(), Vec::new());
        for number in 0..20_000 {
            let mut envelope = |is_receive| {
                let mut part = |count| match is_receive && random.random_ratio(1, 10) {
                    true => ANY,
                    false => random.random_range(0..count),
                };
                let (peer, tag) = (part(3), part(2 << seed));
                Envelope {
                    peer,
                    tag,
                    comm: random.random_range(0..2),
                }
            };
            let (pushed, sought) = (envelope(OF_RECEIVES), envelope(!OF_RECEIVES));
            let action = random.random_range(0..100);
            if action < [60, 10][number as usize / 1000 % 2] {
                queue.push(pushed, number);
                list.push((pushed, number));
            } else if action < 90 || list.is_empty() {
                let matches =
                    |it: &(_, _)| Queue::<u32, OF_RECEIVES>::matches(&(it.0, Some(0)), sought);
                let oldest = list.iter().position(matches).map(|at| list.remove(at));
                assert_eq!(queue.take(sought), oldest, "seed {seed}");
            } else {
                let chosen = list.remove(random.random_range(0..list.len()));
                let spot = queue.locate(chosen.0, |&it| it == chosen.1).unwrap();
                assert_eq!(queue.remove(spot), chosen, "seed {seed}");
            }
            assert_eq!(queue.is_empty(), list.is_empty());
            assert!(queue.entries.len() <= 2048, "holes are closed");
        }
    }

    #[test]
    fn every_search_finds_what_a_walk_through_a_list_does() {
        for seed in 0..6 {
            agrees_with_a_list::<true>(seed);
            agrees_with_a_list::<false>(seed);
        }
    }
}
