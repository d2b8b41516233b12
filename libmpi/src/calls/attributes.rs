//! Attributes and names of communicators and datatypes.

use super::*;
use crate::attribute::{CopyFunction, DeleteFunction, Key};
use crate::comm::MAX_TAG;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The value of a predefined key, if it is one: a pointer to a number, if it is set.
fn predefined(key: Int) -> Option<Option<Address>> {
    static LAST_CODE: AtomicI32 = AtomicI32::new(0);
    let number: &'static [Int] = match key {
        TAG_UB => &[MAX_TAG],
        HOST => &[PROC_NULL],
        IO => &[ANY_SOURCE],
        WTIME_IS_GLOBAL => &[0],
        UNIVERSE_SIZE | APPNUM => return Some(None),
        LASTUSEDCODE => {
            LAST_CODE.store(crate::error::codes().last(), Relaxed);
            return Some(Some(Address::of(&LAST_CODE)));
        }
        _ => return None,
    };
    Some(Some(Address::of(number)))
}

fn check_key(mpi: Mpi, key: Int, kind: Handle) -> Result<Int> {
    ensure!(
        mpi.keys.get(key)?.kind == kind,
        ERR_KEYVAL,
        "the key is for another kind of object"
    );
    Ok(key)
}

/// Defines the calls for the objects in `$table`, whose null handle is `$kind`.
macro_rules! attribute_calls {
    ($table:ident, $kind:ident: $create:ident $free:ident $set:ident $get:ident $delete:ident
     $(, $set_name:ident $get_name:ident)?) => {
        calls! {
            fn $create(mpi, copy: Option<CopyFunction>, delete: Option<DeleteFunction>,
                       key: Out<Int>, state: Address) {
                key.set(mpi.keys.add(Key { kind: $kind, copy, delete, state }))
            }

            fn $free(mpi, key: Out<Int>) {
                check_key(mpi, key.get()?, $kind)?;
                key.set(KEYVAL_INVALID)
            }

            fn $set(mpi, owner: Handle, key: Int, value: Address) on owner {
                let object = mpi.$table.get(owner)?;
                object.attributes.set(mpi, owner, check_key(mpi, key, $kind)?, value)
            }

            fn $get(mpi, owner: Handle, key: Int, value: Out<Address>, flag: Out<Int>) on owner {
                let object = mpi.$table.get(owner)?;
                let found = match predefined(key).filter(|_| $kind == COMM_NULL) {
                    Some(found) => found,
                    None => object.attributes.get(check_key(mpi, key, $kind)?),
                };
                flag.set(found.is_some().into())?;
                found.map_or(Ok(()), |found| value.set(found))
            }

            fn $delete(mpi, owner: Handle, key: Int) on owner {
                mpi.$table.get(owner)?.attributes.delete(mpi, owner, check_key(mpi, key, $kind)?)
            }

            $(fn $set_name(mpi, owner: Handle, name: Text) on owner {
                mpi.$table.get(owner)?.attributes.name.replace(name.read()?);
                Ok(())
            }

            fn $get_name(mpi, owner: Handle, name: Array<u8>[MAX_OBJECT_NAME],
                         len: Out<Int>) on owner {
                let object = mpi.$table.get(owner)?;
                len.set(name.write_text(&*object.attributes.name.borrow())?)
            })?
        }
    };
}

attribute_calls!(comms, COMM_NULL:
    Comm_create_keyval Comm_free_keyval Comm_set_attr Comm_get_attr Comm_delete_attr,
    Comm_set_name Comm_get_name);
attribute_calls!(comms, COMM_NULL: Keyval_create Keyval_free Attr_put Attr_get Attr_delete);
attribute_calls!(datatypes, DATATYPE_NULL:
    Type_create_keyval Type_free_keyval Type_set_attr Type_get_attr Type_delete_attr,
    Type_set_name Type_get_name);
