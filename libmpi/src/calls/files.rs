//! Files.

use super::datatypes::handle_for;
use super::prelude::*;
use super::representations;
pub use mpi_core::Direction::{Read, Write};
pub use mpi_core::Position::{At, Individual, Shared};
use mpi_core::{Amode, Direction, Position, Whence};
use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether a read or write is collective.
pub const ALL: bool = true;
pub const ALONE: bool = false;

/// Programs written for MPICH may begin a file's name with the kind of its file system.
fn path_of(name: &[u8]) -> &Path {
    let kinds = ["ufs:", "nfs:", "lustre:", "gpfs:"].map(str::as_bytes);
    let bare = kinds.into_iter().find_map(|kind| name.strip_prefix(kind));
    Path::new(OsStr::from_bytes(bare.unwrap_or(name)))
}

fn lookup(hints: &Hints) -> impl Fn(&str) -> Option<String> {
    |key| hints.get(key).map(String::from)
}

pub fn file_open(
    mpi: Mpi,
    comm: &Rc<Comm>,
    name: &[u8],
    amode: Int,
    hints: &Hints,
    out: Slot<File>,
) -> Result {
    out.set_handle(FILE_NULL)?;
    comm.check_intra()?;
    let has = |bit| amode & bit != 0;
    let mode = Amode {
        rdonly: has(MODE_RDONLY),
        rdwr: has(MODE_RDWR),
        wronly: has(MODE_WRONLY),
        create: has(MODE_CREATE),
        excl: has(MODE_EXCL),
        delete_on_close: has(MODE_DELETE_ON_CLOSE),
        sequential: has(MODE_SEQUENTIAL),
        append: has(MODE_APPEND),
    };
    let core = Rc::new(mpi_core::File::open(
        mpi,
        comm,
        path_of(name),
        mode,
        &lookup(hints),
    )?);
    (core.comm.face().handler).set(mpi.null_file.get::<Face>().handler.get());
    let (extension, split) = (core.comm.extension.clone(), Cell::new(None));
    out.set(File {
        core,
        amode,
        split,
        extension,
    })
}

/// A file that could not be flushed is closed too, and its handler hears of that.
pub fn file_close(_: Mpi, handle: Slot<File>) -> Result {
    let file = handle.get()?;
    let result = file
        .core
        .close()
        .map_err(|error| file.core.comm.blame(error));
    handle.take().and(result)
}

pub fn file_delete(_: Mpi, name: &[u8], _: Handle) -> Result {
    mpi_core::File::delete(path_of(name))
}

pub fn file_sync(_: Mpi, file: &File) -> Result {
    file.core.sync()
}

pub fn file_set_size(_: Mpi, file: &File, size: i64) -> Result {
    file.core.set_size(size)
}

pub fn file_preallocate(_: Mpi, file: &File, size: i64) -> Result {
    file.core.preallocate(size)
}

pub fn file_get_size(_: Mpi, file: &File, size: CountOut) -> Result {
    size.set(file.core.size()?)
}

pub fn file_get_group(_: Mpi, file: &File, group: Slot<Group>) -> Result {
    group.set(file.core.comm.group.clone())
}

pub fn file_get_amode(_: Mpi, file: &File, amode: Out<Int>) -> Result {
    amode.set(file.amode)
}

pub fn file_set_info(_: Mpi, file: &File, hints: &Hints) -> Result {
    file.core.set_hints(&lookup(hints))
}

pub fn file_get_info(_: Mpi, file: &File, out: Out<Handle>) -> Result {
    out.set(info::in_use(Hints::from_iter(file.core.hints().entries())))
}

pub fn file_set_atomicity(_: Mpi, file: &File, is_atomic: bool) -> Result {
    file.core.set_atomic(is_atomic)
}

pub fn file_get_atomicity(_: Mpi, file: &File, is_atomic: Out<Int>) -> Result {
    is_atomic.set(file.core.is_atomic())
}

pub fn file_set_view(
    mpi: Mpi,
    file: &File,
    displacement: i64,
    etype: &Rc<Datatype>,
    filetype: &Rc<Datatype>,
    name: &[u8],
    hints: &Hints,
) -> Result {
    let displacement = Some(displacement).filter(|&it| it != i64::from(DISPLACEMENT_CURRENT));
    let (types, representation) = (
        [etype.clone(), filetype.clone()],
        representations::find(mpi, name),
    );
    file.core
        .set_view(displacement, types, representation, &lookup(hints))
}

pub fn file_get_view(
    mpi: Mpi,
    file: &File,
    displacement: CountOut,
    etype: Slot<Datatype>,
    filetype: Slot<Datatype>,
    name: TextOut,
) -> Result {
    let view = file.core.view();
    name.write(&view.representation.name)?;
    displacement.set(view.displacement)?;
    etype.set_handle(handle_for(mpi, &view.etype))?;
    filetype.set_handle(handle_for(mpi, &view.filetype))
}

pub fn file_get_type_extent(
    mpi: Mpi,
    file: &File,
    datatype: &Rc<Datatype>,
    extent: CountOut,
) -> Result {
    extent.set_or_undefined(Some(
        file.core
            .view()
            .representation
            .stored(mpi, datatype)?
            .extent(),
    ))
}

pub fn file_get_byte_offset(_: Mpi, file: &File, offset: i64, displacement: CountOut) -> Result {
    displacement.set(file.core.view().byte_offset(offset)?)
}

fn whence_of(whence: Int) -> Result<Whence> {
    match whence {
        SEEK_SET => Ok(Whence::Set),
        SEEK_CUR => Ok(Whence::Current),
        SEEK_END => Ok(Whence::End),
        _ => Err(error!(
            Arg,
            "{whence} is not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"
        )),
    }
}

pub fn file_seek(_: Mpi, file: &File, offset: i64, whence: Int) -> Result {
    file.core.seek(offset, whence_of(whence)?)
}

pub fn file_seek_shared(_: Mpi, file: &File, offset: i64, whence: Int) -> Result {
    file.core.seek_shared(offset, whence_of(whence)?)
}

pub fn file_get_position(_: Mpi, file: &File, offset: CountOut) -> Result {
    offset.set(file.core.position()?)
}

pub fn file_get_position_shared(_: Mpi, file: &File, offset: CountOut) -> Result {
    offset.set(file.core.shared_position()?)
}

pub fn now(
    mpi: Mpi,
    direction: Direction,
    is_collective: bool,
    position: Position,
    file: &File,
    buffer: Buffer,
    status: StatusOut,
) -> Result {
    let result = match is_collective {
        ALL => file
            .core
            .transfer_all(direction, position, buffer.check(mpi)),
        ALONE => file.core.transfer(direction, position, buffer.check(mpi)?),
    };
    // A program that checks only the count must not take a failure for a success.
    status.report(|| *result.as_ref().unwrap_or(&mpi_core::Status::EMPTY));
    result.map(drop)
}

pub fn later(
    mpi: Mpi,
    direction: Direction,
    is_collective: bool,
    position: Position,
    file: &File,
    buffer: Buffer,
    request: Out<RequestHandle>,
) -> Result {
    request.set(Request::NULL)?;
    request.set(match is_collective {
        ALL => file
            .core
            .start_all(direction, position, buffer.check(mpi))?,
        ALONE => file.core.start(direction, position, buffer.check(mpi)?)?,
    })
}

/// The standard lets the beginning of a split collective do all its work.
pub fn begin(
    mpi: Mpi,
    direction: Direction,
    position: Position,
    file: &File,
    buffer: Buffer,
) -> Result {
    ensure!(
        file.split.get().is_none(),
        Io,
        "the last split collective has not been ended"
    );
    let status = file
        .core
        .transfer_all(direction, position, buffer.check(mpi))?;
    file.split.set(Some((direction, status)));
    Ok(())
}

pub fn end(_: Mpi, direction: Direction, file: &File, _: Choice, status: StatusOut) -> Result {
    let begun = file.split.get().filter(|it| it.0 == direction);
    let (_, ended) = begun.ok_or_else(|| error!(Io, "no such split collective has begun"))?;
    file.split.set(None);
    status.report(|| ended);
    Ok(())
}
