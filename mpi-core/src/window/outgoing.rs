//! One batch, as its origin has it until it is done.

use super::action::Action;
use super::wire::{Entry, flag};
use crate::datatype::{Data, Elements};

/// A shorter operand costs less to copy than to keep track of.
const MIN_LENT_BYTES: usize = 1 << 10;

/// An operation on its way into batches.
pub struct Operation<'a> {
    pub action: Action,
    pub is_atomic: bool,
    pub operand: Data<'a>,
    /// The program's buffer, if that is the operand and a batch may use it until it is flushed.
    pub lender: Option<&'a Elements>,
    pub result: Option<&'a Elements>,
    /// How many of the target's bytes are in batches.
    pub done: usize,
}

/// The packed bytes of a buffer that follow the first `skip`.
struct Stretch {
    of: Elements,
    skip: usize,
    len: usize,
}

#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    /// The last operand, which follows those bytes but is still in the program's buffer.
    lent: Option<Stretch>,
    pub flags: u8,
    /// Where the reply goes.
    fetches: Vec<Stretch>,
    pub reply_len: usize,
    pub is_done: bool,
}

impl Batch {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.lent.as_ref().map_or(0, |it| it.len)
    }

    #[inline(always)]
    pub fn has_lent(&self) -> bool {
        self.lent.is_some()
    }

    #[inline(always)]
    pub fn awaits_data(&self) -> bool {
        !self.fetches.is_empty()
    }

    #[inline(always)]
    pub fn add(&mut self, entry: Entry, operation: &mut Operation) {
        let (skip, len, operands) = (operation.done, entry.runs.bytes(), entry.action.operands());
        self.give_back();
        entry.append_to(&mut self.bytes);
        match operation.lender.filter(|_| len >= MIN_LENT_BYTES) {
            Some(of) => {
                self.lent = Some(Stretch {
                    of: of.clone(),
                    skip,
                    len,
                })
            }
            None => self.append(operation.operand, skip * operands, len * operands),
        }
        if let Some(of) = operation.result {
            match self.fetches.last_mut() {
                Some(last) if last.skip + last.len == skip && is_same(&last.of, of) => {
                    last.len += len
                }
                _ => self.fetches.push(Stretch {
                    of: of.clone(),
                    skip,
                    len,
                }),
            }
            self.reply_len += len;
        }
        self.flags |= if operation.is_atomic { flag::ATOMIC } else { 0 };
        operation.done += len;
    }

    #[inline(always)]
    fn append(&mut self, data: Data, skip: usize, len: usize) {
        match data.sink() {
            Some(all) => all.source().part(skip, len).append_to(&mut self.bytes),
            None => {
                let start = self.bytes.len();
                self.bytes.resize(start + len, 0);
                data.pack(skip, (&mut self.bytes[start..]).into());
            }
        }
    }

    /// Copies what is lent, so that `bytes` is all of it and the program may change its buffer.
    #[inline(always)]
    pub fn give_back(&mut self) {
        if let Some(Stretch { of, skip, len }) = self.lent.take() {
            self.append(of.data(), skip, len);
        }
    }

    /// Writes all [`len`](Self::len) bytes.
    pub fn fill(&self, room: &mut [u8]) {
        let (front, back) = room.split_at_mut(self.bytes.len());
        front.copy_from_slice(&self.bytes);
        if let Some(lent) = &self.lent {
            lent.of.data().pack(lent.skip, back.into());
        }
    }

    #[inline]
    pub fn finish(&mut self, reply: &[u8]) {
        self.fetches
            .drain(..)
            .fold(0, |done, Stretch { of, skip, len }| {
                of.data().unpack(skip, reply[done..][..len].into());
                done + len
            });
        self.is_done = true;
    }

    pub fn give_up(&mut self) {
        self.fetches.clear();
        self.is_done = true;
    }
}

fn is_same(one: &Elements, other: &Elements) -> bool {
    one.items() == other.items() && one.items().is_array_of(other.datatype(), other.count())
}
