//! A rank's side of PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak.

mod abi;
mod library;

use super::process::without_signals;
use super::{JobError, Key, Startup};
use crate::Rank;
use crate::descriptor::above_stdio;
use abi::*;
use library::{Library, Value};
use std::ffi::{CStr, CString};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::{io, process};

/// Begins each of our keys, since those that begin with `pmix` are reserved.
const PREFIX: &str = "devmpi.";

#[derive(derive_more::Debug)]
pub struct Client {
    #[debug(skip)]
    library: Library,
    #[debug(skip)]
    this: pmix_proc_t,
    /// A forked child lacks the library's thread, so its calls would never return.
    pid: u32,
    /// Each call holds it for reading, so that finalizing frees nothing under one.
    is_finalized: RwLock<bool>,
}

impl Client {
    /// Connects to the launcher, and learns the rank and the size from it.
    pub fn join() -> Result<(Arc<Self>, Rank, u32), JobError> {
        let library = Library::load()?;
        let this = without_signals(|| above_stdio(|| library.init()))?;
        let client = Self {
            library,
            this,
            pid: process::id(),
            is_finalized: RwLock::new(false),
        };
        let size = client.number(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)?;
        let size = size.ok_or_else(|| JobError::Protocol("PMIx has no job size".into()))?;
        Ok((Arc::new(client), this.rank, size))
    }

    /// Keeps the connection open for as long as the result lives.
    fn hold(&self) -> Result<RwLockReadGuard<'_, bool>, JobError> {
        let read = || self.is_finalized.read().ok();
        let held = (process::id() == self.pid).then(read).flatten();
        (held.filter(|is_finalized| !**is_finalized))
            .ok_or_else(|| io::Error::other("connection closed").into())
    }

    fn look_up(&self, rank: Rank, key: &CStr) -> Result<Option<Value>, JobError> {
        let _open = self.hold()?;
        self.library.get(&pmix_proc_t { rank, ..self.this }, key)
    }

    fn number(&self, rank: Rank, key: &CStr) -> Result<Option<u32>, JobError> {
        Ok(match self.look_up(rank, key)? {
            Some(Value::Number(number)) => Some(number),
            _ => None,
        })
    }
}

/// PMIx gives each rank a name space of its own, so the owner is no part of the key.
fn key_text(key: Key) -> Result<CString, JobError> {
    let text = CString::new(format!("{PREFIX}{}", key.name)).ok();
    (text.filter(|it| it.count_bytes() <= PMIX_MAX_KEYLEN))
        .ok_or_else(|| JobError::BadKey(key.name.to_owned()))
}

impl Startup for Client {
    fn put(&self, key: Key, value: &[u8]) -> Result<(), JobError> {
        let _open = self.hold()?;
        // With one byte more, no value is empty, which PMIx would store as a null pointer.
        self.library.put(&key_text(key)?, &[value, &[0]].concat())
    }

    fn fence(&self) -> Result<(), JobError> {
        let _open = self.hold()?;
        self.library.commit()?;
        self.library.fence(true)
    }

    fn barrier(&self) -> Result<(), JobError> {
        let _open = self.hold()?;
        self.library.fence(false)
    }

    fn get(&self, key: Key) -> Result<Vec<u8>, JobError> {
        match self.look_up(key.owner.unwrap_or(PMIX_RANK_UNDEF), &key_text(key)?)? {
            Some(Value::Bytes(mut value)) => {
                value.pop();
                Ok(value)
            }
            _ => Err(JobError::MissingKey(key.to_string())),
        }
    }

    fn node_map(&self, size: u32) -> Result<Option<Vec<u32>>, JobError> {
        let nodes = (0..size).map(|rank| self.number(rank, PMIX_NODEID));
        nodes.collect()
    }

    fn finalize(&self) -> Result<(), JobError> {
        drop(self.hold()?);
        let is_finalized = self.is_finalized.write();
        let mut is_finalized = is_finalized.unwrap_or_else(PoisonError::into_inner);
        match std::mem::replace(&mut *is_finalized, true) {
            true => Ok(()),
            false => self.library.finalize(),
        }
    }

    fn abort(&self, status: i32) {
        if let Ok(_open) = self.hold() {
            self.library.abort(status);
        }
    }
}
