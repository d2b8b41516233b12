//! Free ranges, taken by best fit and merged with their neighbours when given back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct FreeList {
    /// Each range's length, by its start.
    by_start: BTreeMap<usize, usize>,
    /// Each range's length and start.
    by_len: BTreeSet<(usize, usize)>,
}

impl FreeList {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// Takes `len` from the front of the shortest range that has it, and returns where.
    pub fn take(&mut self, len: usize) -> Option<usize> {
        let &(found, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start, found);
        if found > len {
            self.insert(start + len, found - len);
        }
        Some(start)
    }

    pub fn give(&mut self, Range { mut start, mut end }: Range<usize>) {
        // The range that begins at `end` comes first, if there is one.
        while let Some((&other, &len)) = self.by_start.range(..=end).next_back()
            && other + len >= start
        {
            self.remove(other, len);
            (start, end) = (start.min(other), end.max(other + len));
        }
        self.insert(start, end - start);
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Range<usize>> + use<> {
        let all = std::mem::take(self).by_start.into_iter();
        all.map(|(start, len)| start..start + len)
    }

    /// What is not free of the first `len` bytes. Some of the ranges may be empty.
    pub fn gaps(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        let free = self.by_start.iter().map(|(&start, &len)| (start, len));
        free.chain([(len, 0)]).scan(0, |from, (start, len)| {
            Some(std::mem::replace(from, start + len)..start)
        })
    }

    fn insert(&mut self, start: usize, len: usize) {
        self.by_start.insert(start, len);
        self.by_len.insert((len, start));
    }

    fn remove(&mut self, start: usize, len: usize) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
    }
}
