//! Data representations that the program defines for its files.

use super::datatypes::handle_for;
use super::prelude::*;
use callback::{Datarep_conversion_function, Datarep_extent_function};
use mpi_core::{Conversion, Data, Direction, Named, Representation};

struct Functions<Count> {
    mpi: Mpi,
    /// With none, the data is stored as in memory.
    read: Option<Datarep_conversion_function<Count>>,
    write: Option<Datarep_conversion_function<Count>>,
    extent: Datarep_extent_function,
    state: Address,
}

impl<Count: TryFrom<usize>> Conversion for Functions<Count> {
    fn size_of(&self, mpi: mpi_core::Mpi, name: Named) -> Result<usize> {
        let mut extent = 0;
        let code = mpi.call_back(|| (self.extent)(handle_of_named(name), &mut extent, self.state));
        ensure!(
            code == SUCCESS && extent > 0,
            Conversion,
            "the extent function failed for {}",
            name.name()
        );
        Ok(extent.cast_unsigned())
    }

    fn convert(
        &self,
        mpi: mpi_core::Mpi,
        direction: Direction,
        buffer: &Elements,
        stored: &mut [u8],
    ) -> Result<usize> {
        let (data, datatype) = (buffer.data(), buffer.datatype());
        let Some(function) = (if direction == Direction::Read {
            self.read
        } else {
            self.write
        }) else {
            let stored = Data::of(stored);
            ensure!(
                stored.len() <= data.len()
                    && (direction == Direction::Read || stored.len() == data.len()),
                Conversion,
                "the representation has other sizes than memory, and no conversion function"
            );
            match direction {
                Direction::Read => data.copy_from(stored),
                Direction::Write => stored.copy_from(data),
            }
            return Ok(stored.len());
        };
        // The function counts predefined datatypes, and a read may have brought only some.
        let (mut left, mut items, mut len) = (stored.len(), 0, 0);
        datatype.each_named(buffer.count(), &mut |name, count| {
            let size = self.size_of(mpi, name)?;
            let whole = count.min(left / size);
            (left, items, len) = (
                left.saturating_sub(count * size),
                items + whole,
                len + whole * name.size(),
            );
            Ok(())
        })?;
        let count = items
            .try_into()
            .map_err(|_| error!(ValueTooLarge, "so many items need MPI_Register_datarep_c"))?;
        // The program may have freed its handle since it started the read.
        let (address, own) = (buffer.items().address(), datatype.face().handle.get());
        let handle = if own == DATATYPE_NULL {
            handle_for(self.mpi, datatype)
        } else {
            own
        };
        let code = mpi.call_back(|| {
            function(
                address,
                handle,
                count,
                Address::of(&raw mut *stored),
                0,
                self.state,
            )
        });
        if handle != own {
            self.mpi.datatypes.remove(handle)?;
        }
        ensure!(
            code == SUCCESS,
            Conversion,
            "the conversion function returned {code}"
        );
        Ok(len)
    }
}

pub fn find(mpi: Mpi, name: &[u8]) -> Result<Representation> {
    let name = String::from_utf8_lossy(name);
    let registered = || {
        mpi.representations
            .borrow()
            .iter()
            .find(|it| it.name == name)
            .cloned()
    };
    let found = Representation::predefined(&name).or_else(registered);
    found.ok_or_else(|| {
        error!(
            UnsupportedDatarep,
            "there is no data representation {name:?}"
        )
    })
}

pub fn register_datarep<Count: TryFrom<usize> + 'static>(
    mpi: Mpi,
    name: &[u8],
    read: Option<Datarep_conversion_function<Count>>,
    write: Option<Datarep_conversion_function<Count>>,
    extent: Option<Datarep_extent_function>,
    state: Address,
) -> Result {
    let fits = (1..MAX_DATAREP_STRING as usize).contains(&name.len());
    ensure!(fits, Arg, "the name is empty or too long");
    let (is_new, name) = (
        find(mpi, name).is_err(),
        String::from_utf8_lossy(name).into(),
    );
    ensure!(
        is_new,
        DupDatarep,
        "there is already a data representation {name:?}"
    );
    let extent = extent.ok_or_else(|| error!(Arg, "the extent function is null"))?;
    let conversion = Some(Rc::new(Functions {
        mpi,
        read,
        write,
        extent,
        state,
    }) as _);
    (mpi.representations.borrow_mut()).push(Representation { name, conversion });
    Ok(())
}
