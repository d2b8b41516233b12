//! MPI-IO. Every rank has its own descriptor of the file, and keeps none of its data between calls.

mod access;
mod failure;
mod hints;
mod locks;
mod open;
mod shared_pointer;
mod storage;
mod two_phase;
mod view;

pub use hints::Hints;
pub use open::Amode;
pub use storage::Direction;
pub use view::{Conversion, Representation, View};

use crate::collective::Team;
use crate::comm::Comm;
use crate::datatype::{Datatype, Elements};
use crate::engine::{Mpi, Request};
use crate::error::{Error, Result};
use crate::status::Status;
use access::Access;
use failure::{agree, check_same, digest, of_system};
use hints::Info;
use kernel_sim::descriptor::above_stdio;
use shared_pointer::SharedPointer;
use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use storage::Storage;
use two_phase::{Collective, MAX_SIEVING_READERS};
use view::natural;

/// Where a read or write begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    /// At an explicit offset.
    At(i64),
    /// At this rank's file pointer.
    Individual,
    /// At the shared file pointer. In a collective call the ranks follow each other in order.
    Shared,
}

/// What a seek counts from.
#[derive(Clone, Copy)]
pub enum Whence {
    /// The start of the view.
    Set,
    /// The file pointer.
    Current,
    /// The end of the file.
    End,
}

/// `MPI_File`.
pub struct File {
    mpi: Mpi,
    /// Its own communicator, on which the errors of its requests are blamed.
    pub comm: Rc<Comm>,
    amode: Amode,
    storage: Storage,
    view: RefCell<Rc<View>>,
    /// Whether any rank's view has gaps.
    has_gaps: Cell<bool>,
    hints: Cell<Hints>,
    is_atomic: Cell<bool>,
    /// Whether its entry in its directory may have yet to reach the disk.
    is_new: Cell<bool>,
    pointer: Cell<u64>,
    shared: SharedPointer,
    /// Why a call failed here that may have succeeded elsewhere: a rank was lost during it. The
    /// others may now have another view or other hints.
    lost_rank: OnceCell<Error>,
}

impl File {
    /// `MPI_File_delete`.
    pub fn delete(path: &Path) -> Result {
        std::fs::remove_file(path).map_err(|error| of_system("delete", path, error))
    }

    fn agree<T, const N: usize>(
        &self,
        outcome: Result<T>,
        words: [u64; N],
    ) -> Result<(T, Vec<[u64; N]>)> {
        let team = Team::new(self.mpi, self.comm.clone());
        let agreed = agree(&team, outcome, words);
        if let Some(error) = team.failure() {
            self.lost_rank.get_or_init(|| error.clone());
        }
        agreed
    }

    /// Has rank 0 `act` once all ranks have come with the same `argument`, and then lets them go.
    fn on_first_rank(&self, argument: Result<u64>, act: impl FnOnce(u64) -> Result) -> Result {
        let word = *argument.as_ref().unwrap_or(&0);
        let outcome = self.agree(argument, [word]).and_then(|(argument, all)| {
            check_same(&all, "size")?;
            if self.comm.rank == 0 {
                act(argument)
            } else {
                Ok(())
            }
        });
        self.agree(outcome, [0]).map(drop)
    }

    /// All that closing does, apart from dropping it.
    pub fn close(&self) -> Result {
        let result = match self.amode.delete_on_close {
            true => self.on_first_rank(Ok(0), |_| Self::delete(&self.storage.path)),
            false => self.sync(),
        };
        self.shared.remove();
        result
    }

    /// Waits until every rank's writes are on the disk.
    pub fn sync(&self) -> Result {
        let mut outcome = self.storage.sync();
        let directory = &self.storage.directory;
        if self.is_new.take()
            && let Ok(entries) = above_stdio(|| std::fs::File::open(directory))
            && let Err(error) = entries.sync_all()
            // Some file systems cannot sync a directory.
            && error.kind() != std::io::ErrorKind::InvalidInput
        {
            outcome = outcome.and(Err(of_system("sync", directory, error)));
        }
        self.agree(outcome, [0]).map(drop)
    }

    /// Refuses what the access mode forbids. Only the shared file pointer serves a sequential file.
    fn permit(&self, direction: Option<Direction>, is_sequential: bool) -> Result {
        let Amode {
            rdonly,
            wronly,
            sequential,
            ..
        } = self.amode;
        ensure!(
            !(rdonly && direction == Some(Direction::Write)),
            ReadOnly,
            "the file was opened only for reading"
        );
        ensure!(
            !(wronly && direction == Some(Direction::Read)),
            Access,
            "the file was opened only for writing"
        );
        ensure!(
            is_sequential || !sequential,
            UnsupportedOperation,
            "the file was opened as sequential"
        );
        Ok(())
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    fn new_size(&self, size: i64) -> Result<u64> {
        self.permit(Some(Direction::Write), false)?;
        size.try_into()
            .map_err(|_| error!(Arg, "the size {size} is negative"))
    }

    /// `MPI_File_set_size`.
    pub fn set_size(&self, size: i64) -> Result {
        self.on_first_rank(self.new_size(size), |size| self.storage.set_size(size))
    }

    /// `MPI_File_preallocate`.
    pub fn preallocate(&self, size: i64) -> Result {
        self.on_first_rank(self.new_size(size), |size| self.storage.preallocate(size))
    }

    /// The hints in force.
    pub fn hints(&self) -> Hints {
        self.hints.get()
    }

    /// `MPI_File_set_info`.
    pub fn set_hints(&self, info: Info) -> Result {
        let (_, all) = self.agree(Ok(()), self.hints().proposal(info))?;
        self.hints.set(Hints::adopt(&all[0], self.comm.size()));
        Ok(())
    }

    /// Whether each read and write is atomic.
    pub fn is_atomic(&self) -> bool {
        self.is_atomic.get()
    }

    /// `MPI_File_set_atomicity`.
    pub fn set_atomic(&self, is_atomic: bool) -> Result {
        check_same(&self.agree(Ok(()), [is_atomic.into()])?.1, "atomicity")?;
        self.is_atomic.set(is_atomic);
        Ok(())
    }

    /// This rank's view.
    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// `MPI_File_set_view`. With no `displacement`, the view begins at the shared file pointer.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        types: [Rc<Datatype>; 2],
        representation: Result<Representation>,
        info: Info,
    ) -> Result {
        let name = digest(representation.as_ref().ok().map(|it| &it.name));
        let view = representation
            .and_then(|it| View::new(self.mpi, types, it, self.amode.rdonly))
            .and_then(|mut view| {
                let is_allowed = displacement.is_none() == self.amode.sequential;
                ensure!(
                    is_allowed,
                    Arg,
                    "MPI_DISPLACEMENT_CURRENT is for sequential files, which need it"
                );
                view.displacement = natural(displacement.unwrap_or(0))?;
                Ok(view)
            });
        let (has_gaps, [a, b, c]) = (
            view.as_ref().is_ok_and(View::has_gaps),
            self.hints().proposal(info),
        );
        let (mut view, all) = self.agree(
            view,
            [name, self.shared.known.get(), has_gaps.into(), a, b, c],
        )?;
        check_same(&all, "data representation")?;
        if displacement.is_none() {
            view.displacement = self.view().byte_offset(shared_pointer_among(&all) as i64)?;
        }
        self.storage.renew_limit();
        self.has_gaps.set(all.iter().any(|words| words[2] != 0));
        self.hints.set(Hints::adopt(&all[0][3..], self.comm.size()));
        self.view.replace(Rc::new(view));
        self.pointer.set(0);
        self.shared.set(0);
        Ok(())
    }

    /// This rank's file pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.permit(None, false).map(|()| self.pointer.get())
    }

    /// The shared file pointer, in etypes.
    pub fn shared_position(&self) -> Result<u64> {
        self.shared.advance(self.mpi, 0)
    }

    fn destination(&self, offset: i64, whence: Whence, current: u64) -> Result<u64> {
        self.permit(None, false)?;
        let base = match whence {
            Whence::Set => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.size()?),
        };
        natural(offset.saturating_add_unsigned(base))
    }

    /// `MPI_File_seek`.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result {
        self.destination(offset, whence, self.pointer.get())
            .map(|it| self.pointer.set(it))
    }

    /// `MPI_File_seek_shared`.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result {
        let first = self.agree(
            Ok(()),
            [digest((offset, whence as u8)), self.shared.known.get()],
        );
        let destination = first.and_then(|(_, all)| {
            check_same(&all, "offset")?;
            self.destination(offset, whence, shared_pointer_among(&all))
        });
        // No rank may write before all have found the end of the file.
        let word = *destination.as_ref().unwrap_or(&0);
        self.agree(destination, [word])
            .map(|(_, all)| self.shared.set(all[0][0]))
    }

    fn access(&self, direction: Direction, position: Position, buffer: Elements) -> Result<Access> {
        self.permit(Some(direction), position == Position::Shared)?;
        Access::new(self.mpi, direction, self.view(), buffer)
    }

    /// Places an access, and moves its file pointer on.
    fn place(&self, access: Access, position: Position) -> Result<Access> {
        let etypes = access.etypes;
        match position {
            Position::At(offset) => access.at(natural(offset)?),
            Position::Individual => {
                (access.at(self.pointer.get())).inspect(|_| self.pointer.update(|it| it + etypes))
            }
            Position::Shared => access.at(self.shared.advance(self.mpi, etypes)?),
        }
    }

    /// Reads or writes without the other ranks.
    pub fn transfer(
        &self,
        direction: Direction,
        position: Position,
        buffer: Elements,
    ) -> Result<Status> {
        let mut access = self.place(self.access(direction, position, buffer)?, position)?;
        let len = access.run_alone(&self.storage, self.is_atomic())?;
        access.finish(len)
    }

    /// The same with a request. The work is done at once, since the page cache takes a write as fast
    /// as a helper thread could.
    pub fn start(
        &self,
        direction: Direction,
        position: Position,
        buffer: Elements,
    ) -> Result<Request> {
        let status = self.transfer(direction, position, buffer)?;
        Ok(self
            .mpi
            .spawn_request(&self.comm, async move { Ok(status) }))
    }

    /// Whether a collective call has nothing to gain from the other ranks, and no write to report.
    fn is_best_alone(&self, direction: Direction, position: Position) -> bool {
        let may_share = self.has_gaps.get() && self.comm.size() > MAX_SIEVING_READERS;
        direction == Direction::Read
            && position != Position::Shared
            && !self.hints().collective_buffering.unwrap_or(may_share)
    }

    /// Does what must be done at a collective call, and gives the rest.
    fn plan(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        buffer: Result<Elements>,
    ) -> impl AsyncFnOnce(&Team) -> Result<Status> + use<> {
        let access = buffer.and_then(|buffer| self.access(direction, position, buffer));
        let mut access = match position {
            Position::Shared => self.place_in_order(access),
            _ => access.and_then(|access| self.place(access, position)),
        };
        let (file, hints, is_atomic) = (self.clone(), self.hints(), self.is_atomic());
        let is_best_alone = self.is_best_alone(direction, position);
        let lost_rank = self.lost_rank.get().cloned();
        async move |team| {
            let collective = Collective {
                team,
                storage: &file.storage,
                direction,
                hints,
                is_atomic,
            };
            let own = access.as_mut().map_err(|error| error.clone());
            let len = match lost_rank {
                Some(error) => return Err(collective.withdraw(error).await),
                None if is_best_alone => own?.run_alone(&file.storage, is_atomic)?,
                None => collective.run(own).await?,
            };
            access?.finish(len)
        }
    }

    fn place_in_order(&self, access: Result<Access>) -> Result<Access> {
        let etypes = access.as_ref().map_or(0, |it| it.etypes);
        let (access, all) = self.agree(access, [etypes, self.shared.known.get()])?;
        let after = |ranks: usize| {
            (all[..ranks].iter()).fold(shared_pointer_among(&all), |sum, it| {
                it[0].saturating_add(sum)
            })
        };
        self.shared.set(after(all.len()));
        access.at(after(self.comm.rank))
    }

    /// Reads or writes with all ranks. A rank whose buffer was refused tells the others so.
    pub fn transfer_all(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        buffer: Result<Elements>,
    ) -> Result<Status> {
        let plan = self.plan(direction, position, buffer);
        let team = Team::new(self.mpi, self.comm.clone());
        team.complete(plan(&team))?
    }

    /// The same in the background. The `position` is not the shared file pointer.
    pub fn start_all(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        buffer: Result<Elements>,
    ) -> Result<Request> {
        let plan = self.plan(direction, position, buffer);
        Ok(Team::new(self.mpi, self.comm.clone()).spawn_reporting(plan))
    }
}

/// The shared file pointer, if each rank's second word is where it last left it.
fn shared_pointer_among<const N: usize>(all: &[[u64; N]]) -> u64 {
    all.iter().map(|words| words[1]).max().unwrap_or(0)
}
