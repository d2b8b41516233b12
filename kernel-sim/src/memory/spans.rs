//! Where the heap's segments are mapped, readable with no lock.
//!
//! `free` must tell our blocks from the C library's, also when its caller holds the heap's lock.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Room for the segments of a process and for those that it inherited from three ancestors.
const SPANS: usize = 256;

/// One segment's addresses. It is vacant while `end` is 0.
#[derive(Debug)]
struct Span {
    start: AtomicUsize,
    end: AtomicUsize,
}

pub struct Spans {
    spans: [Span; SPANS],
    /// None from here on has ever been used.
    used: AtomicUsize,
}

/// A span that is vacated when this is dropped.
#[derive(Debug)]
pub struct Listed(&'static Span);

impl Spans {
    pub const fn new() -> Self {
        let spans = [const {
            let (start, end) = (AtomicUsize::new(0), AtomicUsize::new(0));
            Span { start, end }
        }; SPANS];
        let used = AtomicUsize::new(0);
        Self { spans, used }
    }

    /// Lists `addresses`, if there is room. The caller holds the heap's lock.
    pub fn list(&'static self, addresses: Range<usize>) -> Option<Listed> {
        let index = self.spans.iter().position(|it| it.end.load(SeqCst) == 0)?;
        let span = &self.spans[index];
        span.start.store(addresses.start, SeqCst);
        span.end.store(addresses.end, SeqCst);
        self.used.fetch_max(index + 1, SeqCst);
        Some(Listed(span))
    }

    pub fn contain(&self, address: usize) -> bool {
        self.spans[..self.used.load(SeqCst)].iter().any(|span| {
            // The second look at `end` rules out a span that was used again in between.
            let end = span.end.load(SeqCst);
            (span.start.load(SeqCst)..end).contains(&address) && span.end.load(SeqCst) == end
        })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
    }
}
