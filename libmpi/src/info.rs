//! Info objects. They can be used while the library is not running, and from any thread.

use crate::abi::{INFO_ENV, INFO_NULL};
use crate::ffi::Handle;
use crate::table::{Named, handle_of, index_of, unknown};
use indexmap::IndexMap;
use mpi_core::{Class, Result};
use slab::Slab;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// The hint which says that buffers may be any memory of the host's, and none of a GPU's.
const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// Values by key, in the order in which the keys were first set.
#[derive(Clone, Default)]
pub struct Hints(pub IndexMap<Vec<u8>, Vec<u8>>);

impl Named for Hints {
    const NULL: Handle = INFO_NULL;
    const CLASS: Class = Class::Info;
    const NOUN: &'static str = "info object";
}

impl Hints {
    pub fn get(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.0.get(key.as_bytes())?).ok()
    }

    /// The alignment that memory is asked to have, if it is a power of two, as it must be.
    pub fn alignment(&self) -> Option<NonZeroUsize> {
        let bytes = self.get("mpi_minimum_memory_alignment")?.trim().parse();
        bytes.ok().filter(|it: &NonZeroUsize| it.is_power_of_two())
    }

    /// What `MPI_INFO_ENV` begins with.
    pub fn of_environment() -> Self {
        let mut words = std::env::args_os().map(OsStringExt::into_vec);
        let command = words.next();
        let arguments = Some(Vec::from_iter(words).join(&b' ')).filter(|it| !it.is_empty());
        let directory = std::env::current_dir().map(|it| it.into_os_string().into_vec());
        let values = [
            ("command", command),
            ("argv", arguments),
            (
                "host",
                nix::unistd::gethostname().ok().map(OsStringExt::into_vec),
            ),
            ("wdir", directory.ok()),
        ];
        let fits = |value: &Vec<u8>| value.len() <= crate::abi::MAX_INFO_VAL as usize;
        Self::from_iter(
            values
                .into_iter()
                .filter_map(|(key, it)| Some((key, it.filter(fits)?))),
        )
    }
}

impl<K: Into<Vec<u8>>, V: Into<Vec<u8>>> FromIterator<(K, V)> for Hints {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}

struct Infos {
    environment: Option<Hints>,
    made: Slab<Hints>,
}

fn infos() -> MutexGuard<'static, Infos> {
    static INFOS: LazyLock<Mutex<Infos>> = LazyLock::new(|| {
        let (environment, made) = (None, Slab::new());
        Mutex::new(Infos { environment, made })
    });
    INFOS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lends the object that `handle` names.
pub fn with<R>(handle: Handle, work: impl FnOnce(&mut Hints) -> R) -> Result<R> {
    let mut infos = infos();
    let hints = match handle {
        INFO_ENV => Some(infos.environment.get_or_insert_with(Hints::of_environment)),
        _ => infos.made.get_mut(index_of(INFO_NULL, handle)),
    };
    hints.map(work).ok_or_else(|| unknown::<Hints>(handle))
}

/// A copy of an argument, which may be `MPI_INFO_NULL`.
pub fn hints(handle: Handle) -> Result<Hints> {
    match handle {
        INFO_NULL => Ok(Hints::default()),
        _ => with(handle, |hints| hints.clone()),
    }
}

/// Gives `handle` back, if it is null or names an info object.
#[inline]
pub fn check(handle: Handle) -> Result<Handle> {
    match handle {
        INFO_NULL => Ok(handle),
        _ => with(handle, |_| handle),
    }
}

pub fn add(hints: Hints) -> Handle {
    handle_of(INFO_NULL, infos().made.insert(hints))
}

pub fn remove(handle: Handle) -> Result {
    ensure!(
        handle != INFO_ENV,
        Info,
        "a predefined info object cannot be freed"
    );
    let removed = infos().made.try_remove(index_of(INFO_NULL, handle));
    removed.map(drop).ok_or_else(|| unknown::<Hints>(handle))
}

/// A new info object with the hints that an object uses.
pub fn in_use(mut hints: Hints) -> Handle {
    hints.0.extend(Hints::from_iter([MEMORY_KINDS]).0);
    add(hints)
}
