//! Attributes and names of communicators, datatypes and windows.

use super::prelude::*;

use crate::code::codes;
use callback::{Copy_function, Delete_function};
use mpi_core::MAX_TAG;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

fn check_key<T: Faced>(mpi: Mpi, key: Int) -> Result<Int> {
    ensure!(
        mpi.keys.get(key)?.kind == T::NULL,
        Keyval,
        "the key is not for a {}",
        T::NOUN
    );
    Ok(key)
}

pub fn create_keyval<T: Faced>(
    mpi: Mpi,
    copy: Option<Copy_function>,
    delete: Option<Delete_function>,
    key: Out<Int>,
    state: Address,
) -> Result {
    let kind = T::NULL;
    key.set(mpi.keys.add(Key {
        kind,
        copy,
        delete,
        state,
    }))
}

pub fn free_keyval<T: Faced>(mpi: Mpi, key: Out<Int>) -> Result {
    check_key::<T>(mpi, key.get())?;
    key.set(KEYVAL_INVALID)
}

pub fn set_attr<T: Faced>(mpi: Mpi, owner: &T, key: Int, value: Address) -> Result {
    let Face {
        handle, attributes, ..
    } = owner.face();
    attributes.set(mpi, handle.get(), check_key::<T>(mpi, key)?, value)
}

pub fn get_attr<T: Faced>(
    mpi: Mpi,
    owner: &T,
    key: Int,
    value: Out<Address>,
    flag: Out<Int>,
) -> Result {
    let found = owner.face().attributes.get(check_key::<T>(mpi, key)?);
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.set(found))
}

/// The value of a predefined key is a pointer to a number.
pub fn comm_get_attr(
    mpi: Mpi,
    comm: &Comm,
    key: Int,
    value: Out<Address>,
    flag: Out<Int>,
) -> Result {
    static LAST_CODE: AtomicI32 = AtomicI32::new(0);
    let number = |number: &'static Int| Address::of(number);
    value.set(match key {
        TAG_UB => number(&(MAX_TAG as Int)),
        HOST => number(&PROC_NULL),
        IO => number(&ANY_SOURCE),
        WTIME_IS_GLOBAL => number(&0),
        LASTUSEDCODE => {
            LAST_CODE.store(codes().last(), Relaxed);
            Address::of(&LAST_CODE)
        }
        UNIVERSE_SIZE | APPNUM => return flag.set(false),
        _ => return get_attr(mpi, comm, key, value, flag),
    })?;
    flag.set(true)
}

pub fn delete_attr<T: Faced>(mpi: Mpi, owner: &T, key: Int) -> Result {
    let Face {
        handle, attributes, ..
    } = owner.face();
    attributes.delete(mpi, handle.get(), check_key::<T>(mpi, key)?)
}

pub fn set_name<T: Faced>(_: Mpi, owner: &T, name: &[u8]) -> Result {
    owner.face().attributes.name.replace(name.into());
    Ok(())
}

pub fn get_name<T: Faced>(
    mpi: Mpi,
    of_null: &str,
    owner: Handle,
    name: TextOut,
    len: Out<Int>,
) -> Result {
    len.set(match owner == T::NULL {
        true => name.write(of_null)?,
        false => name.write(&*T::table(mpi).get(owner)?.face().attributes.name.borrow())?,
    })
}
