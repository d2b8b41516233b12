//! Info objects.

use super::prelude::*;

fn check_key(key: &[u8]) -> Result {
    let fits = (1..=MAX_INFO_KEY as usize).contains(&key.len());
    ensure!(fits, InfoKey, "a key has 1 to {MAX_INFO_KEY} characters");
    Ok(())
}

/// Sets `flag` to whether `key` has a value, and gives that to `then`.
fn look_up(
    info: Handle,
    key: &[u8],
    flag: Out<Int>,
    then: impl FnOnce(Vec<u8>) -> Result,
) -> Result {
    let value = info::with(info, |it| it.0.get(key).cloned())?;
    check_key(key)?;
    flag.set(value.is_some())?;
    value.map_or(Ok(()), then)
}

pub fn info_create(info: Out<Handle>) -> Result {
    info.set(info::add(Hints::default()))
}

pub fn info_create_env(_argc: Int, _argv: Address, info: Out<Handle>) -> Result {
    info.set(info::add(Hints::of_environment()))
}

pub fn info_dup(info: Handle, duplicate: Out<Handle>) -> Result {
    duplicate.set(info::add(info::with(info, |it| it.clone())?))
}

pub fn info_free(info: Out<Handle>) -> Result {
    info::remove(info.get())?;
    info.set(INFO_NULL)
}

pub fn info_set(info: Handle, key: &[u8], value: &[u8]) -> Result {
    check_key(key)?;
    let fits = value.len() <= MAX_INFO_VAL as usize;
    ensure!(
        fits,
        InfoValue,
        "a value has at most {MAX_INFO_VAL} characters"
    );
    info::with(info, |it| drop(it.0.insert(key.into(), value.into())))
}

pub fn info_delete(info: Handle, key: &[u8]) -> Result {
    check_key(key)?;
    let deleted = info::with(info, |it| it.0.shift_remove(key).is_some())?;
    ensure!(
        deleted,
        InfoNokey,
        "no key is {:?}",
        String::from_utf8_lossy(key)
    );
    Ok(())
}

pub fn info_get(info: Handle, key: &[u8], len: Int, value: TextOut, flag: Out<Int>) -> Result {
    ensure!(len >= 0, Arg, "the length {len} is negative");
    look_up(info, key, flag, |found| value.write(found).map(drop))
}

pub fn info_get_string(
    info: Handle,
    key: &[u8],
    len: Out<Int>,
    value: TextOut,
    flag: Out<Int>,
) -> Result {
    look_up(info, key, flag, |found| value.write_sized(found, len))
}

pub fn info_get_valuelen(info: Handle, key: &[u8], len: Out<Int>, flag: Out<Int>) -> Result {
    look_up(info, key, flag, |found| len.set(found.len()))
}

pub fn info_get_nkeys(info: Handle, count: Out<Int>) -> Result {
    count.set(info::with(info, |it| it.0.len())?)
}

pub fn info_get_nthkey(info: Handle, index: Int, key: TextOut) -> Result {
    let found = info::with(info, |it| it.0.keys().nth(index as usize).cloned())?;
    let found = found.ok_or_else(|| error!(Arg, "there is no key number {index}"))?;
    key.write(found).map(drop)
}
