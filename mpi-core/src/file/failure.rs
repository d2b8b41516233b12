//! The classes of a file's errors, and telling every rank of one rank's error.

use crate::collective::Team;
use crate::error::{Class, Error, Failure, Result};
use libc::*;
use std::hash::{BuildHasher, Hash};
use std::io;
use std::path::Path;

/// Each class with the system's errors that it stands for, and what another rank says of it.
const CLASSES: [(Class, &[c_int], &str); 14] = [
    (Class::Io, &[], "an I/O error"),
    (Class::NoSpace, &[ENOSPC], "a full disk"),
    (
        Class::Quota,
        &[EDQUOT, EFBIG],
        "a quota or a limit on the file's size",
    ),
    (Class::NoSuchFile, &[ENOENT], "a missing file"),
    (Class::FileExists, &[EEXIST], "a file that exists"),
    (Class::Access, &[EACCES, EPERM], "a lack of permission"),
    (Class::ReadOnly, &[EROFS], "a read-only file"),
    (
        Class::BadFile,
        &[ENAMETOOLONG, ENOTDIR, EISDIR, ELOOP],
        "a bad file name",
    ),
    (Class::FileInUse, &[EBUSY, ETXTBSY], "a file in use"),
    (Class::Amode, &[], "a bad access mode"),
    (Class::Arg, &[], "a bad argument"),
    (Class::Type, &[], "a bad datatype"),
    (Class::Conversion, &[], "a value that cannot be converted"),
    (
        Class::UnsupportedDatarep,
        &[],
        "an unknown data representation",
    ),
];

/// The error of a system call that was to `verb` a file.
#[cold]
pub fn of_system(verb: &str, path: &Path, error: impl Into<io::Error>) -> Error {
    let error = error.into();
    let number = error.raw_os_error().unwrap_or(0);
    let class = (CLASSES.iter().find(|it| it.1.contains(&number))).map_or(Class::Io, |it| it.0);
    Failure::new(class, || {
        format!("cannot {verb} {}: {error}", path.display())
    })
}

/// What other ranks are told of an outcome. Success is 0.
pub fn code_of<T>(outcome: &Result<T>) -> u64 {
    let index = |error: &Error| CLASSES.iter().position(|it| it.0 == error.class);
    (outcome.as_ref().err()).map_or(0, |error| 1 + index(error).unwrap_or(0) as u64)
}

/// The error of the first rank whose code tells of one.
pub fn first_among(codes: impl Iterator<Item = u64>) -> Result {
    let Some((rank, code)) = codes.enumerate().find(|it| it.1 != 0) else {
        return Ok(());
    };
    let (class, _, words) = CLASSES[code as usize - 1];
    Err(Failure::new(class, || {
        format!("rank {rank} failed because of {words}")
    }))
}

/// Gives every rank's `words`, or else fails on all ranks if the `outcome` of any is an error.
///
/// A rank may learn of a lost peer sooner than the others do. So a call that agrees twice must do
/// so the second time even if the first has failed.
pub fn agree<T, const N: usize>(
    team: &Team,
    outcome: Result<T>,
    words: [u64; N],
) -> Result<(T, Vec<[u64; N]>)> {
    let all = team.complete(team.share([[code_of(&outcome); N], words]));
    let (value, all) = (outcome?, all?);
    first_among(all.iter().map(|it| it[0][0]))?;
    Ok((value, all.iter().map(|it| it[1]).collect()))
}

/// A word by which ranks can compare an argument.
pub fn digest(argument: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(argument)
}

/// Refuses an argument, which is each rank's first word, unless all ranks gave the same.
pub fn check_same<const N: usize>(all: &[[u64; N]], argument: &'static str) -> Result {
    match all.iter().position(|words| words[0] != all[0][0]) {
        Some(rank) => Err(error!(
            NotSame,
            "ranks 0 and {rank} disagree on the {argument}"
        )),
        None => Ok(()),
    }
}
