//! Packing and unpacking. The packed form is the bytes as they are sent, or else `external32`.

use super::prelude::*;
use mpi_core::{Data, Scratch};

/// Has `copy` use the next `len` bytes of `packed`. `position` moves past them.
fn advance(
    mpi: Mpi,
    packed: Buffer,
    position: CountOut,
    len: usize,
    copy: impl FnOnce(Data) -> Result,
) -> Result {
    let (start, (_, size, _)) = (position.get(), packed.parts());
    ensure!(
        (0..=size).contains(&start),
        Arg,
        "position {start} is outside {size} bytes"
    );
    let left = size - start;
    ensure!(
        len as i64 <= left,
        Truncate,
        "the data has {len} bytes, and {left} are left"
    );
    if len > 0 {
        let packed = packed
            .check(mpi)
            .map_err(|_| error!(Arg, "the packed buffer is null"))?;
        copy(packed.data().part(start as usize..start as usize + len))?;
    }
    position.set(start + len as i64)
}

pub fn pack(mpi: Mpi, buffer: Elements, packed: Buffer, position: CountOut, _: Handle) -> Result {
    advance(mpi, packed, position, buffer.data().len(), |bytes| {
        bytes.copy_from(buffer.data());
        Ok(())
    })
}

pub fn unpack(mpi: Mpi, packed: Buffer, position: CountOut, buffer: Elements, _: Handle) -> Result {
    advance(mpi, packed, position, buffer.data().len(), |bytes| {
        buffer.data().copy_from(bytes);
        Ok(())
    })
}

pub fn pack_size(_: Mpi, count: i64, datatype: &Datatype, _: Handle, size: CountOut) -> Result {
    size.set_or_undefined(datatype.size().checked_mul(natural(count)?))
}

fn external_size(representation: &[u8], count: usize, datatype: &Datatype) -> Result<usize> {
    ensure!(
        representation == b"external32",
        UnsupportedDatarep,
        "only external32 can be packed"
    );
    let size = datatype.external_size()?.checked_mul(count);
    size.ok_or_else(|| error!(Count, "the data would not fit in the address space"))
}

pub fn pack_external(
    mpi: Mpi,
    representation: &[u8],
    buffer: Elements,
    packed: Buffer,
    position: CountOut,
) -> Result {
    let len = external_size(representation, buffer.count(), buffer.datatype())?;
    advance(mpi, packed, position, len, |bytes| {
        let mut external = Scratch::new(mpi, len);
        (buffer.export(mpi, external.bytes())).map(|()| bytes.copy_from(Data::of(external.bytes())))
    })
}

pub fn unpack_external(
    mpi: Mpi,
    representation: &[u8],
    packed: Buffer,
    position: CountOut,
    buffer: Elements,
) -> Result {
    let len = external_size(representation, buffer.count(), buffer.datatype())?;
    advance(mpi, packed, position, len, |bytes| {
        buffer.import(mpi, bytes.set_aside(mpi).bytes()).map(drop)
    })
}

pub fn pack_external_size(
    _: Mpi,
    representation: &[u8],
    count: i64,
    datatype: &Datatype,
    size: CountOut,
) -> Result {
    size.set(external_size(representation, natural(count)?, datatype)?)
}
