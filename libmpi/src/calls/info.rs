//! Info objects. The library takes no hints from them.

use super::*;
use crate::comm::Info;

/// Checks an argument that may also be `MPI_INFO_NULL`.
pub fn check_hints(mpi: Mpi, info: Handle) -> Result {
    match info {
        INFO_NULL => Ok(()),
        _ => mpi.infos.get(info).map(drop),
    }
}

fn read_key(key: Text) -> Result<Vec<u8>> {
    let key = key.read()?;
    let fits = (1..=MAX_INFO_KEY as usize).contains(&key.len());
    ensure!(
        fits,
        ERR_INFO_KEY,
        "a key has 1 to {MAX_INFO_KEY} characters"
    );
    Ok(key)
}

/// The value of `key`. `flag` says whether it has one.
fn look_up(mpi: Mpi, info: Handle, key: Text, flag: Out<Int>) -> Result<Option<Vec<u8>>> {
    let (info, key) = (mpi.infos.get(info)?, read_key(key)?);
    let value = info.borrow().get(&key).cloned();
    flag.set(value.is_some().into())?;
    Ok(value)
}

calls! {
    fn Info_create(mpi, info: Out<Handle>) {
        info.set(mpi.infos.add(Info::default()))
    }

    fn Info_dup(mpi, info: Handle, duplicate: Out<Handle>) {
        duplicate.set(mpi.infos.add(Info::clone(&*mpi.infos.get(info)?)))
    }

    fn Info_free(mpi, info: Out<Handle>) {
        mpi.infos.remove(info.get()?)?;
        info.set(INFO_NULL)
    }

    fn Info_set(mpi, info: Handle, key: Text, value: Text) {
        let (info, key, value) = (mpi.infos.get(info)?, read_key(key)?, value.read()?);
        let fits = value.len() <= MAX_INFO_VAL as usize;
        ensure!(fits, ERR_INFO_VALUE, "a value has at most {MAX_INFO_VAL} characters");
        info.borrow_mut().insert(key, value);
        Ok(())
    }

    fn Info_delete(mpi, info: Handle, key: Text) {
        let (info, key) = (mpi.infos.get(info)?, read_key(key)?);
        let deleted = info.borrow_mut().shift_remove(&key).is_some();
        ensure!(deleted, ERR_INFO_NOKEY, "no key is {:?}", String::from_utf8_lossy(&key));
        Ok(())
    }

    fn Info_get(mpi, info: Handle, key: Text, len: Int, value: Array<u8>[len.saturating_add(1)],
                flag: Out<Int>) {
        ensure!(len >= 0, ERR_ARG, "the length {len} is negative");
        let found = look_up(mpi, info, key, flag)?;
        found.map_or(Ok(()), |found| value.write_text(found).map(drop))
    }

    fn Info_get_valuelen(mpi, info: Handle, key: Text, len: Out<Int>, flag: Out<Int>) {
        look_up(mpi, info, key, flag)?.map_or(Ok(()), |found| len.set(found.len() as Int))
    }

    fn Info_get_nkeys(mpi, info: Handle, count: Out<Int>) {
        count.set(mpi.infos.get(info)?.borrow().len() as Int)
    }

    fn Info_get_nthkey(mpi, info: Handle, index: Int, key: Array<u8>[MAX_INFO_KEY + 1]) {
        let found = mpi.infos.get(info)?.borrow().keys().nth(index as usize).cloned();
        let found = found.ok_or_else(|| error!(ERR_ARG, "there is no key number {index}"))?;
        key.write_text(found).map(drop)
    }

    fn Comm_set_info(mpi, comm: Handle, info: Handle) on comm {
        mpi.comms.get(comm)?;
        check_hints(mpi, info)
    }

    fn Comm_get_info(mpi, comm: Handle, hints_in_use: Out<Handle>) on comm {
        mpi.comms.get(comm)?;
        hints_in_use.set(mpi.infos.add(Info::default()))
    }
}
