//! Packing and unpacking. The packed form is the bytes as they are sent.

use super::*;
use crate::datatype::Data;

/// The next `len` of the `size` bytes at `packed`. `position` moves past them.
fn advance(
    mpi: Mpi,
    packed: Choice,
    size: Int,
    position: Out<Int>,
    len: usize,
) -> Result<Data<'static>> {
    let start = position.get()?;
    ensure!(
        (0..=size).contains(&start),
        ERR_ARG,
        "position {start} is outside {size} bytes"
    );
    let left = (size - start) as usize;
    ensure!(
        len <= left,
        ERR_TRUNCATE,
        "the data has {len} bytes, and {left} are left"
    );
    if len == 0 {
        return Ok(Data::of(&mut []));
    }
    let bytes = mpi.datatypes.get(BYTE)?.check_dense(packed, size);
    let bytes = bytes.ok_or_else(|| error!(ERR_ARG, "the packed buffer is null"))?;
    position.set(start + len as Int)?;
    Ok(Data::from(bytes).part(start as usize..start as usize + len))
}

calls! {
    fn Pack(mpi, buffer: Choice, count: Int, datatype: Handle, packed: Choice, size: Int,
            position: Out<Int>, comm: Handle) on comm {
        mpi.comms.get(comm)?;
        let buffer = mpi.elements(buffer, count, datatype)?;
        advance(mpi, packed, size, position, buffer.data().len())?.copy_from(buffer.data());
        Ok(())
    }

    fn Unpack(mpi, packed: Choice, size: Int, position: Out<Int>, buffer: Choice, count: Int,
              datatype: Handle, comm: Handle) on comm {
        mpi.comms.get(comm)?;
        let buffer = mpi.elements(buffer, count, datatype)?;
        buffer.data().copy_from(advance(mpi, packed, size, position, buffer.data().len())?);
        Ok(())
    }

    fn Pack_size(mpi, count: Int, datatype: Handle, comm: Handle, size: Out<Int>) on comm {
        mpi.comms.get(comm)?;
        size.set(narrow(mpi.datatypes.get(datatype)?.form.size().saturating_mul(natural(count)?)))
    }
}
