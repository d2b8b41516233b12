//! Keeps the registrations of ordinary memory for as long as its pages stay mapped.
//!
//! A card goes on using the pages that were registered, whatever is mapped at their address later.
//! So nothing is kept unless the kernel will say when that changes.

use super::unmapping::Watcher;
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_ENTRIES: usize = 1024;
/// Memory that could not be kept is tried again after this many sweeps: a second or so.
const SWEEPS_PER_RETRY: u32 = 256;

struct Entry<T> {
    end: usize,
    /// None if these pages cannot be kept, which is slow to find out.
    value: Option<T>,
    /// Its pages, by the mapping that held them. Empty if there is no value.
    parts: Vec<Range<usize>>,
    last_use: u64,
}

pub struct Cache<T> {
    /// By their first address. None lies inside another, so their ends rise too.
    entries: BTreeMap<usize, Entry<T>>,
    /// Sought on first use, since it has a thread.
    watcher: Option<Option<&'static Watcher>>,
    events_seen: usize,
    uses: u64,
    sweeps: u32,
    max_bytes: usize,
}

impl<T: Clone> Cache<T> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            watcher: None,
            events_seen: 0,
            uses: 0,
            sweeps: 0,
            max_bytes,
        }
    }

    /// A registration that covers `bytes`: an old one, or else one that `register` makes of the
    /// pages that it is given. There is none for memory that cannot be kept.
    pub fn get(
        &mut self,
        bytes: Range<usize>,
        register: impl FnOnce(Range<usize>) -> Option<T>,
    ) -> Option<T> {
        let page = page_size::get();
        let pages = bytes.start - bytes.start % page..bytes.end.next_multiple_of(page);
        if pages.len() > self.max_bytes {
            return None;
        }
        let watcher = (*self.watcher.get_or_insert_with(Watcher::get))?;
        self.forget_unmapped();
        if let Some((start, entry)) = self.covering(&pages)
            && !entry.parts.iter().all(|it| watcher.is_watching(it))
        {
            self.entries.remove(&start);
        }
        // That may have waited for events.
        self.forget_unmapped();
        self.uses += 1;
        let last_use = self.uses;
        if let Some((_, entry)) = self.covering(&pages) {
            entry.last_use = last_use;
            return entry.value.clone();
        }
        (self.entries).retain(|&start, it| start < pages.start || pages.end < it.end);
        let parts = watcher.watch(pages.clone());
        // Watching a new mapping is an event too, which must not cost us the new entry.
        self.forget_unmapped();
        self.make_room(parts.as_ref().map_or(0, |_| pages.len()));
        let value = parts.as_ref().and_then(|_| register(pages.clone()));
        let entry = Entry {
            end: pages.end,
            value: value.clone(),
            parts: parts.filter(|_| value.is_some()).unwrap_or_default(),
            last_use,
        };
        self.entries.insert(pages.start, entry);
        value
    }

    /// The entry that has all of `pages`, and its first address.
    fn covering(&mut self, pages: &Range<usize>) -> Option<(usize, &mut Entry<T>)> {
        let (&start, entry) = self.entries.range_mut(..=pages.start).next_back()?;
        (pages.end <= entry.end).then_some((start, entry))
    }

    /// Drops the least recently used entries until there is room for one more, of `len` bytes.
    fn make_room(&mut self, len: usize) {
        loop {
            let kept = self.entries.iter().filter(|it| it.1.value.is_some());
            let bytes: usize = kept.map(|(start, it)| it.end - start).sum();
            if self.entries.len() < MAX_ENTRIES && bytes <= self.max_bytes - len {
                return;
            }
            let oldest = self.entries.iter().min_by_key(|it| it.1.last_use);
            let oldest = *oldest.expect("an empty cache has room").0;
            self.entries.remove(&oldest);
        }
    }

    fn forget_unmapped(&mut self) {
        if let Some(Some(watcher)) = self.watcher {
            watcher.report(&mut self.events_seen, |gone| {
                (self.entries).retain(|&start, it| it.end <= gone.start || gone.end <= start);
            });
        }
    }

    /// Unpins the memory that has been unmapped.
    pub fn sweep(&mut self) {
        self.forget_unmapped();
        self.sweeps = (self.sweeps + 1) % SWEEPS_PER_RETRY;
        if self.sweeps == 0 {
            self.entries.retain(|_, it| it.value.is_some());
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
