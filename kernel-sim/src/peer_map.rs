//! State for each peer, paid for only by the peers in use.

use crate::Rank;
use std::cell::Cell;

const PAGE: usize = 64;
const NONE: u32 = u32::MAX;

/// A map from ranks that is about as fast as an array. An unused rank costs one bit.
#[derive(smart_default::SmartDefault)]
pub struct PeerMap<T> {
    /// In the order of their first use.
    states: Vec<(Rank, T)>,
    /// Each rank's place in `states`.
    pages: Vec<Option<Box<[u32; PAGE]>>>,
    /// The last rank looked up, and its place. A message passes three of these maps, and the
    /// chain of loads through their pages would cost more than all its other work.
    #[default(Cell::new((0, NONE)))]
    last: Cell<(Rank, u32)>,
}

impl<T> PeerMap<T> {
    #[inline(always)]
    fn place(&self, rank: Rank) -> usize {
        if self.last.get().0 != rank {
            let page = self
                .pages
                .get(rank as usize / PAGE)
                .and_then(Option::as_ref);
            let place = page.map_or(NONE, |page| page[rank as usize % PAGE]);
            self.last.set((rank, place));
        }
        self.last.get().1 as usize
    }

    /// The peer's state, if it has any.
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<&T> {
        self.states.get(self.place(rank)).map(|(_, state)| state)
    }

    /// The peer's state, if it has any.
    #[inline(always)]
    pub fn get_mut(&mut self, rank: Rank) -> Option<&mut T> {
        let place = self.place(rank);
        self.states.get_mut(place).map(|(_, state)| state)
    }

    /// The peer's state, made on first use.
    #[inline]
    pub fn get_or_insert_with(&mut self, rank: Rank, make: impl FnOnce() -> T) -> &mut T {
        let mut place = self.place(rank);
        if place >= self.states.len() {
            place = self.insert(rank, make);
        }
        &mut self.states[place].1
    }

    #[cold]
    fn insert(&mut self, rank: Rank, make: impl FnOnce() -> T) -> usize {
        let (page, place) = (rank as usize / PAGE, self.states.len());
        if self.pages.len() <= page {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([NONE; PAGE]));
        page[rank as usize % PAGE] = place as u32;
        self.last.set((rank, place as u32));
        self.states.push((rank, make()));
        place
    }

    /// How many peers have state. The next one gets this as its index.
    #[inline]
    pub fn count(&self) -> usize {
        self.states.len()
    }

    /// The state of the peer that was the `index`th to be used, from 0.
    #[inline]
    pub fn at(&mut self, index: usize) -> &mut T {
        &mut self.states[index].1
    }

    /// Every peer that has state.
    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        self.states.iter().map(|(rank, state)| (*rank, state))
    }

    /// Every peer's state.
    #[inline]
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.states.iter_mut().map(|(_, state)| state)
    }
}
