//! Opening a file.

use super::File;
use super::failure::{agree, check_same, digest};
use super::hints::{Hints, Info};
use super::shared_pointer::SharedPointer;
use super::storage::Storage;
use super::view::{Representation, View};
use crate::collective::Team;
use crate::comm::Comm;
use crate::datatype::{Datatype, Named};
use crate::engine::Mpi;
use crate::error::{Class, Result};
use kernel_sim::descriptor::above_stdio;
use nix::unistd::{AccessFlags, access};
use std::cell::{Cell, OnceCell, RefCell};
use std::fs::OpenOptions;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

/// An aggregator's window, unless the file system prefers longer writes.
const MIN_CB_BUFFER_SIZE: u64 = 1 << 20;

/// An access mode.
#[derive(Clone, Copy, Hash)]
#[expect(
    missing_docs,
    reason = "each is the standard's `MPI_MODE_` of that name"
)]
pub struct Amode {
    pub rdonly: bool,
    pub rdwr: bool,
    pub wronly: bool,
    pub create: bool,
    pub excl: bool,
    pub delete_on_close: bool,
    pub sequential: bool,
    pub append: bool,
}

impl Amode {
    fn options(self, is_first: bool, info: Info) -> Result<OpenOptions> {
        let kinds = u8::from(self.rdonly) + u8::from(self.rdwr) + u8::from(self.wronly);
        ensure!(
            kinds == 1,
            Amode,
            "give one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"
        );
        ensure!(
            !(self.rdonly && (self.create || self.excl)),
            Amode,
            "a read-only file cannot be created"
        );
        ensure!(
            !(self.rdwr && self.sequential),
            Amode,
            "a sequential file is either read or written"
        );
        let permissions = info("file_perm").and_then(|it| u32::from_str_radix(&it, 8).ok());
        // A rank that does not see rank 0's file must not make one of its own.
        let creates = self.create && is_first;
        let mut options = OpenOptions::new();
        options
            .read(!self.wronly)
            .write(!self.rdonly)
            .mode(permissions.unwrap_or(0o666));
        options.create(creates).create_new(creates && self.excl);
        Ok(options)
    }
}

/// Opens the file that rank 0 has open.
fn join(mpi: Mpi, path: &Path, options: &OpenOptions) -> Result<Storage> {
    let storage = Storage::open(mpi, path, options).or_else(|_| {
        // NFS remembers that a file was missing until its directory is opened.
        _ = above_stdio(|| std::fs::File::open(Path::new(".").join(path).parent().unwrap_or(path)));
        Storage::open(mpi, path, options)
    });
    storage.map_err(|mut error| {
        if error.class == Class::NoSuchFile {
            error.cause += ", but rank 0 has it open: do all ranks share its file system?";
        }
        error
    })
}

impl File {
    /// Opens a file on all ranks of `comm`, or on none.
    pub fn open(mpi: Mpi, comm: &Rc<Comm>, path: &Path, amode: Amode, info: Info) -> Result<Self> {
        let (is_first, ranks, temporary) = (comm.rank == 0, comm.size(), std::env::temp_dir());
        let first = comm.duplicate(mpi).and_then(|own| {
            let options = amode.options(is_first, info)?;
            let storage = is_first.then(|| Storage::open(mpi, path, &options));
            Ok((own, options, storage.transpose()?))
        });
        let team = || Team::new(mpi, comm.clone());
        let first = agree(&team(), first, [digest(amode)]);
        let mut words = [0; 7];
        let opened = first.and_then(|((own, options, storage), all)| {
            check_same(&all, "access mode")?;
            let storage = storage.map_or_else(|| join(mpi, path, &options), Ok)?;
            let hints = Hints {
                collective_buffering: None,
                cb_buffer_size: storage.window.max(MIN_CB_BUFFER_SIZE),
                cb_nodes: ranks as u64,
            };
            let end = if amode.append { storage.size()? } else { 0 };
            let id = RandomState::new().hash_one(mpi.node);
            let can_create = access(&storage.directory, AccessFlags::W_OK).is_ok();
            words[..4].copy_from_slice(&[
                digest((mpi.node, &temporary)),
                end,
                id,
                can_create.into(),
            ]);
            words[4..].copy_from_slice(&hints.proposal(info));
            Ok((own, storage))
        });
        let ((comm, storage), all) = agree(&team(), opened, words)?;
        let [_, end, id, can_create, ref hints @ ..] = all[0];
        let directory = match can_create == 0 && check_same(&all, "node").is_ok() {
            true => &temporary,
            false => &storage.directory,
        };
        let shared = (ranks > 1).then(|| directory.join(format!(".mpi-shared-pointer-{id:016x}")));
        let bytes = [(); 2].map(|()| Rc::new(Datatype::named(Named::BYTE)));
        let native = Representation::predefined("native").expect("the standard has it");
        Ok(Self {
            mpi,
            comm,
            amode,
            storage,
            view: RefCell::new(Rc::new(View::new(mpi, bytes, native, false)?)),
            has_gaps: Cell::new(false),
            hints: Cell::new(Hints::adopt(hints, ranks)),
            is_atomic: Cell::new(false),
            is_new: Cell::new(amode.create && is_first),
            pointer: Cell::new(end),
            shared: SharedPointer::new(shared, end),
            lost_rank: OnceCell::new(),
        })
    }
}
