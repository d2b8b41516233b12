//! Making and freeing windows, and attaching memory to them.
#![allow(unsafe_code)]

use super::allocate::{allocate_shared, gather};
use super::batch::Process;
use super::card::Card;
use super::control::Control;
use super::region::Region;
use super::server::Server;
use super::{Exposure, Flavor, Member, Placement, Window};
use crate::address::Address;
use crate::collective::Team;
use crate::comm::Comm;
use crate::engine::Mpi;
use crate::error::Result;
use std::rc::Rc;
use zerocopy::{FromBytes, IntoBytes};

/// Up to so many ranks connect their cards when they make a window. In a larger one, the first
/// operation on a target needs it to call MPI.
const MAX_EAGER_RANKS: usize = 256;

/// What each rank tells the others first.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Introduction {
    node: u64,
    process: u64,
    window: u64,
    control: u64,
    base: u64,
    size: u64,
    unit: u64,
}

/// Lets cards reach a rank's control words and its memory, if they can. Gives the keys.
fn expose(mpi: Mpi, regions: [&Region; 2]) -> Option<([u64; 2], Vec<Exposure>)> {
    let (mut endpoint, mut keys, mut exposed) = (mpi.endpoint(), [0; 2], Vec::new());
    for (region, key) in regions.iter().zip(&mut keys) {
        if !region.sink().source().is_empty() {
            // SAFETY: the window ends the exposure before it lets go of the region.
            let (found, exposure) = unsafe { endpoint.port().rdma()?.expose(region.sink()) }?;
            *key = found;
            exposed.push(exposure);
        }
    }
    Some((keys, exposed))
}

impl Window {
    /// Makes a window. Only [`Flavor::Create`] uses `base`, and a dynamic window has the size 0.
    ///
    /// # Safety
    /// For that flavor, `size` bytes at `base` can be read and written until the window is freed.
    pub unsafe fn new(
        mpi: Mpi,
        parent: &Rc<Comm>,
        flavor: Flavor,
        base: Address,
        size: usize,
        unit: usize,
        placement: Placement,
    ) -> Result<Rc<Self>> {
        let fits = (base.number() as usize).checked_add(size).is_some();
        ensure!(fits, Size, "{size} bytes do not fit in the address space");
        parent.check_intra()?;
        let comm = parent.duplicate(mpi)?;
        let shared = match flavor {
            Flavor::Shared => allocate_shared(mpi, &comm, size, placement)?,
            _ => Vec::new(),
        };
        let memory = match flavor {
            // SAFETY: passed on.
            Flavor::Create | Flavor::Dynamic => Ok(unsafe { Region::lent(base, size) }),
            Flavor::Allocate => placement.allocate(size),
            Flavor::Shared => Ok(shared[comm.rank].clone()),
        };
        let own = memory.and_then(|memory| Ok((memory, Control::new(comm.size())?)));
        let server = Server::of(mpi);
        server.last_number.update(|last| last.wrapping_add(1));
        let number = server.last_number.get();
        let introduction = own.clone().map(|(memory, control)| Introduction {
            node: mpi.node,
            process: std::process::id().into(),
            window: number.into(),
            control: control.0.start().number() as u64,
            base: memory.start().number() as u64,
            size: size as u64,
            unit: unit as u64,
        });
        let all = gather(mpi, &comm, introduction)?;
        let (memory, control) = own?;

        let maps = mpi.endpoint().port().maps_memory();
        let is_near = |rank: usize| maps && rank != comm.rank && all[rank].node == mpi.node;
        let near = Vec::from_iter(
            (0..all.len())
                .filter(|&it| is_near(it))
                .map(|it| comm.group.ranks[it]),
        );
        // A rank learns through a connection that the holder of a lock has died.
        near.iter()
            .for_each(|&peer| _ = mpi.endpoint().active_limit(peer));
        let share = |region: &Region| region.share(&mut mpi.endpoint(), &near);
        let has_far = flavor != Flavor::Dynamic && near.len() + 1 < all.len();
        let exposure = has_far.then(|| expose(mpi, [&control.0, &memory]));
        let (keys, exposed) = exposure.flatten().unwrap_or_default();
        let tokens = [
            Some([1; 2]),
            share(&control.0),
            shared.is_empty().then(|| share(&memory)).flatten(),
            Some(keys),
        ];
        let mut has_batches =
            flavor == Flavor::Dynamic || shared.is_empty() && size > 0 && tokens[2].is_none();
        let tokens = gather(mpi, &comm, Ok(tokens.map(Option::unwrap_or_default)))?;

        let members = all.iter().zip(0..).map(|(it, rank)| {
            let (peer, size) = (comm.group.ranks[rank], it.size as usize);
            let map = |token, len| {
                is_near(rank).then(|| Region::map(&mut mpi.endpoint(), peer, token, len))?
            };
            let (control, memory) = match rank == comm.rank {
                true => (Some(control.clone()), Some(memory.clone())),
                false => (
                    map(tokens[rank][1], Control::bytes_for(all.len())).map(Control),
                    shared
                        .get(rank)
                        .cloned()
                        .or_else(|| map(tokens[rank][2], size)),
                ),
            };
            has_batches |= control.is_none() || memory.is_none() && size > 0;
            let keys = tokens[rank][3];
            let has_card =
                keys[0] != 0 && control.is_none() && mpi.endpoint().port().rdma().is_some();
            Member {
                card: has_card.then_some(Card {
                    mpi,
                    peer,
                    control: it.control as usize,
                    keys,
                }),
                peer,
                window: it.window as u32,
                base: it.base as usize,
                size,
                unit: it.unit as usize,
                memory,
                control,
                process: Process::new(it.process, it.control as usize),
                access: Default::default(),
                lock_flags: Default::default(),
                queue: Default::default(),
                has_posted: Default::default(),
                completed: Default::default(),
            }
        });
        let members = Box::from_iter(members);
        let window = Rc::new(Self {
            ranges: members[comm.rank].ranges().into(),
            has_batches: has_batches && members.len() > 1,
            exposed: exposed.into(),
            has_cards: tokens.iter().any(|it| it[3][0] != 0),
            comm,
            flavor,
            mpi,
            members,
            epochs: Default::default(),
            queued: Default::default(),
            outbox: server.outbox.clone(),
            calls: Default::default(),
        });
        server.windows.borrow_mut().insert(number, window.clone());
        // From now on every poll keeps the active messages that it finds.
        mpi.progress();
        if all.len() <= MAX_EAGER_RANKS {
            window.connect_cards();
        }
        window.barrier().inspect_err(|_| window.withdraw(false))?;
        Ok(window)
    }

    /// A handshake needs both ranks, and a target may make no call after this one.
    fn connect_cards(&self) {
        let mut left = Vec::from_iter(self.members.iter().filter(|it| it.card.is_some()));
        self.wait(|| {
            let mut endpoint = self.mpi.endpoint();
            left.retain(|&&Member { peer, .. }| {
                endpoint.active_limit(peer).is_some()
                    && (endpoint.port().route(peer).and_then(|it| it.rdma()))
                        .is_some_and(|it| !it.is_connected(peer))
            });
            left.is_empty()
        });
    }

    pub(super) fn barrier(&self) -> Result {
        let team = Team::new(self.mpi, self.comm.clone());
        team.complete(team.barrier())
    }

    /// Frees it once every rank has called this, or one is lost. No operation is allowed afterwards.
    pub fn free(&self) -> Result {
        self.check_idle()?;
        if self.epochs.is_freed() {
            return Ok(());
        }
        self.epochs.free();
        let result = self.barrier();
        self.withdraw(result.is_ok());
        result
    }

    fn withdraw(&self, have_all_left: bool) {
        if have_all_left {
            self.exposed.take();
            Server::of(self.mpi)
                .windows
                .borrow_mut()
                .remove(&self.own().window);
            return;
        }
        // The others may go on, so it stays to refuse their batches.
        self.control().close(&self.guard(self.control()));
        self.exposed.borrow_mut().truncate(1);
        self.control().0.abandon();
        (self.members.iter().flat_map(|it| &it.memory)).for_each(Region::abandon);
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// `size` bytes at `base` can be read and written until they are detached.
    pub unsafe fn attach(&self, base: Address, size: usize) -> Result {
        let start = base.number() as usize;
        let range = start.checked_add(size).map(|end| start..end);
        // SAFETY: passed on.
        let is_added =
            self.change_ranges(|all| range.is_some_and(|it| unsafe { all.insert(it) }))?;
        ensure!(
            is_added,
            RmaAttach,
            "the memory overlaps some that is attached already"
        );
        Ok(())
    }

    /// Takes the memory that was attached at `base` out again.
    pub fn detach(&self, base: Address) -> Result {
        let is_removed = self.change_ranges(|all| all.remove(base.number() as usize))?;
        ensure!(is_removed, Base, "no memory is attached at that address");
        Ok(())
    }

    fn change_ranges(&self, change: impl FnOnce(&mut super::Ranges) -> bool) -> Result<bool> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "the window is not dynamic"
        );
        let guard = self.guard(self.control());
        let mut ranges = self.ranges.borrow_mut();
        let is_changed = change(&mut ranges);
        self.control().set_table(ranges.table(), &guard);
        Ok(is_changed)
    }
}
