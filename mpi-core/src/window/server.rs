//! The target's side of batches. It runs whenever the engine makes progress.

use super::Window;
use super::outbox::Outbox;
use super::wire::{Kind, Label, Verdict, flag};
use crate::engine::{self, Mpi};
use dev_mpi::Endpoint;
use kernel_sim::Rank;
use rustc_hash::FxHashMap;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The most polls in one progress, while each brings a batch.
const MAX_POLLS: usize = 64;

/// A batch that could not be answered when it came.
struct Waiting {
    peer: Rank,
    label: Label,
    bytes: Vec<u8>,
}

/// Sends a reply of some length that a function fills in, or says that there is no room yet.
trait Replier: FnOnce(Label, usize, &mut dyn FnMut(&mut [u8])) -> bool {}
impl<F: FnOnce(Label, usize, &mut dyn FnMut(&mut [u8])) -> bool> Replier for F {}

/// All the windows of this rank.
#[derive(Default)]
pub struct Server {
    pub windows: RefCell<FxHashMap<u32, Rc<Window>>>,
    /// A number is never used again, so a late message for a freed window finds none.
    pub last_number: Cell<u32>,
    pub outbox: Rc<Outbox>,
    waiting: RefCell<Vec<Waiting>>,
    losses: Cell<u32>,
}

impl Server {
    pub fn of(mpi: Mpi) -> &'static Self {
        let server: &dyn Any = &**mpi.server.get_or_init(|| Rc::new(Self::default()));
        server.downcast_ref().expect("there is no other server")
    }

    /// Calls `with` on the window that a message names, and its sender's rank there.
    #[inline(always)]
    fn find<T>(
        &self,
        peer: Rank,
        label: Label,
        with: impl FnOnce(&Window, usize) -> T,
    ) -> Option<T> {
        let windows = self.windows.borrow();
        let window = windows.get(&label.window)?;
        Some(with(window, window.comm.group.rank_of(peer)?))
    }

    #[inline(always)]
    fn arrived(&self, peer: Rank, label: Label, bytes: &[u8]) {
        self.find(peer, label, |window, rank| match label.kind {
            Kind::Reply => window.replied(rank, label, bytes),
            Kind::Post | Kind::Complete => window.members[rank].notify(label),
            Kind::Batch => {
                if is_answered_in_place(label)
                    || !window.serve(rank, label, bytes, self.by_outbox(peer))
                {
                    let mut copy = self.outbox.buffer();
                    copy.extend_from_slice(bytes);
                    self.waiting.borrow_mut().push(Waiting {
                        peer,
                        label,
                        bytes: copy,
                    });
                }
            }
        });
    }

    fn by_outbox(&self, peer: Rank) -> impl Replier {
        move |label, len, fill: &mut dyn FnMut(&mut [u8])| {
            let mut bytes = if len > 0 {
                self.outbox.buffer()
            } else {
                Vec::new()
            };
            bytes.resize(len, 0);
            fill(&mut bytes);
            self.outbox.push(peer, label, bytes);
            true
        }
    }

    /// Returns whether any of the waiting batches could be answered.
    fn retry(&self, endpoint: &mut Endpoint) -> bool {
        let mut waiting = self.waiting.borrow_mut();
        let before = waiting.len();
        waiting.retain_mut(
            |&mut Waiting {
                 peer,
                 label,
                 ref mut bytes,
             }| {
                let stays = endpoint.why_lost(peer).is_none()
                    && Some(false)
                        == self.find(peer, label, |window, rank| {
                            match is_answered_in_place(label) {
                                true => window.serve(
                                    rank,
                                    label,
                                    bytes,
                                    |reply: Label, len, fill: &mut dyn FnMut(&mut [u8])| {
                                        endpoint.send_active_with(peer, reply.header(), len, fill)
                                    },
                                ),
                                false => window.serve(rank, label, bytes, self.by_outbox(peer)),
                            }
                        });
                if !stays {
                    self.outbox.recycle(std::mem::take(bytes));
                }
                stays
            },
        );
        if !waiting.is_empty() {
            // A rank of this node releases a lock without a message.
            endpoint.wake_soon();
        }
        endpoint.flush();
        waiting.len() < before
    }

    #[cold]
    fn note_losses(&self, endpoint: &Endpoint) {
        for window in self.windows.borrow().values() {
            let ranks = window.comm.group.ranks.iter().enumerate();
            for (rank, _) in ranks.filter(|it| endpoint.why_lost(*it.1).is_some()) {
                // Once this rank is freeing the window, the others may have freed their words.
                let members = match window.epochs.is_freed() {
                    true => std::slice::from_ref(window.own()),
                    false => &window.members,
                };
                let controls = members.iter().filter_map(|it| it.control.as_ref());
                controls.for_each(|control| control.note_loss(rank));
            }
        }
    }
}

/// Whether a batch is carried out only once its reply has room, straight into that. Its origin can
/// then take it over for as long as the reply has not left.
fn is_answered_in_place(label: Label) -> bool {
    label.has(flag::MAY_TAKE_OVER) && label.reply_len > 0
}

impl engine::Server for Server {
    fn progress(&self, endpoint: &mut Endpoint) -> bool {
        let mut busy = false;
        for _ in 0..MAX_POLLS {
            let mut has_batch = false;
            busy |= endpoint.progress_with(|peer, header, bytes| {
                let label = Label::parse(header);
                has_batch |= label.kind == Kind::Batch;
                self.arrived(peer, label, bytes);
            });
            if self.losses.replace(endpoint.counters().lost) != endpoint.counters().lost {
                self.note_losses(endpoint);
            }
            if !self.waiting.borrow().is_empty() {
                busy |= self.retry(endpoint);
            }
            if !self.outbox.is_empty() {
                busy |= self.outbox.send(endpoint);
            }
            if !has_batch {
                break;
            }
        }
        busy
    }
}

impl Window {
    /// Carries out a batch and replies. Returns `false` if it must wait: for an earlier batch, for
    /// a lock, or for room.
    #[allow(unsafe_code)]
    #[inline(always)]
    fn serve(&self, origin: usize, label: Label, batch: &[u8], reply: impl Replier) -> bool {
        let (control, member) = (self.control(), &self.members[origin]);
        let mut answer = Label::new(Kind::Reply, member.window, label.number);
        let needs_guard = label.has(flag::ATOMIC) || self.has_cards;
        let guard = needs_guard.then(|| control.try_guard(self.comm.rank));
        if let Some(None) = guard {
            return false;
        }
        match control.turn(origin).wrapping_sub(label.number) as i32 {
            ..0 => return false,
            0 => {}
            // Its origin has taken it over, and learns from this that we are back.
            1.. => return reply(answer, 0, &mut |_| {}),
        }
        let Some(entered) = control.enter(origin, label.flags) else {
            return false;
        };
        let ranges = self.ranges.borrow();
        let batch = entered.and_then(|()| ranges.check(batch, label.reply_len));
        answer.flags = batch.err().unwrap_or(Verdict::Done) as u8;
        let len = batch.map_or(0, |_| label.reply_len);
        reply(answer, len, &mut |fetched| {
            control.take_turn(origin, label.number, label.flags, || {
                // SAFETY: these are our ranges.
                _ = batch.map(|batch| unsafe { batch.run(None, fetched) });
            });
        })
    }
}
