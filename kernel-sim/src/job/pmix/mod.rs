//! A rank's side of PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak.
//!
//! A fence asks that all values be copied to every node, but Open MPI 5.0.11 copies none. They must
//! then be fetched, and fetching a key that its owner never put waits for a time-out. So each rank
//! puts a marker at each fence. Fetching that never waits, and brings all the rank's other values.

mod abi;
mod library;

use super::process::without_signals;
use super::{JobError, Key, Startup};
use crate::Rank;
use crate::descriptor::above_stdio;
use abi::*;
use library::{Library, Value};
use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::{io, process};

/// How long the launcher gets to bring a value from another node.
const FETCH_SECONDS: c_int = 30;

#[derive(derive_more::Debug)]
pub struct Client {
    #[debug(skip)]
    library: Library,
    #[debug(skip)]
    this: pmix_proc_t,
    size: u32,
    /// How many fences have ended.
    fences: AtomicU32,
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
        let mut client = Self {
            library,
            this,
            size: 0,
            fences: AtomicU32::new(0),
            pid: process::id(),
            is_finalized: RwLock::new(false),
        };
        let size = client.number(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)?;
        let size = size.ok_or_else(|| JobError::Protocol("PMIx has no job size".into()))?;
        client.size = size;
        Ok((Arc::new(client), this.rank, size))
    }

    /// Keeps the connection open for as long as the result lives.
    fn hold(&self) -> Result<RwLockReadGuard<'_, bool>, JobError> {
        let read = || self.is_finalized.read().ok();
        let held = (process::id() == self.pid).then(read).flatten();
        (held.filter(|is_finalized| !**is_finalized))
            .ok_or_else(|| io::Error::other("connection closed").into())
    }

    fn number(&self, rank: Rank, key: &CStr) -> Result<Option<u32>, JobError> {
        let (_open, owner) = (self.hold()?, pmix_proc_t { rank, ..self.this });
        Ok(match self.library.get(&owner, key)? {
            Some(Value::Number(number)) => Some(number),
            _ => None,
        })
    }

    /// What `rank` put under `key` before the last fence.
    fn look_up(&self, rank: Rank, key: &CStr) -> Result<Option<Value>, JobError> {
        let (owner, fences) = (pmix_proc_t { rank, ..self.this }, self.fences.load(Relaxed));
        let found = self.library.get(&owner, key)?;
        if found.is_some() || fences == 0 || rank == self.this.rank {
            return Ok(found);
        }
        self.library.fetch(&owner, &marker(fences), FETCH_SECONDS)?;
        self.library.get(&owner, key)
    }
}

/// The key that every rank puts in the fence of this number.
fn marker(fence: u32) -> CString {
    CString::new(format!("devmpi.fence.{fence}")).expect("it holds no zero")
}

/// PMIx gives each rank a name space of its own, so the owner is no part of the key.
fn key_text(key: Key) -> Result<CString, JobError> {
    let kind = if key.owner.is_some() { "rank" } else { "job" };
    let text = CString::new(format!("devmpi.{kind}.{}", key.name)).ok();
    (text.filter(|it| it.count_bytes() <= PMIX_MAX_KEYLEN))
        .ok_or_else(|| JobError::BadKey(key.name.to_owned()))
}

/// The rank to ask first for a key without an owner. Ours end in `-RANK` or `-RANK.PART`, or are
/// rank 0's.
fn likely_owner(name: &str) -> Rank {
    let last = name.rsplit('-').next().and_then(|it| it.split('.').next());
    last.and_then(|it| it.parse().ok()).unwrap_or(0)
}

impl Startup for Client {
    fn put(&self, key: Key, value: &[u8]) -> Result<(), JobError> {
        let _open = self.hold()?;
        // With one byte more, no value is empty, which PMIx would store as a null pointer.
        self.library.put(&key_text(key)?, &[value, &[0]].concat())
    }

    fn fence(&self) -> Result<(), JobError> {
        let (_open, number) = (self.hold()?, self.fences.load(Relaxed) + 1);
        self.library.put(&marker(number), &[0])?;
        self.library.commit()?;
        self.library.fence(true)?;
        self.fences.store(number, Relaxed);
        Ok(())
    }

    fn barrier(&self) -> Result<(), JobError> {
        let _open = self.hold()?;
        self.library.fence(false)
    }

    fn get(&self, key: Key) -> Result<Vec<u8>, JobError> {
        let (_open, text) = (self.hold()?, key_text(key)?);
        let first = key.owner.unwrap_or_else(|| likely_owner(key.name));
        let others = (0..self.size).filter(|&rank| key.owner.is_none() && rank != first);
        for rank in (first < self.size)
            .then_some(first)
            .into_iter()
            .chain(others)
        {
            if let Some(Value::Bytes(mut value)) = self.look_up(rank, &text)? {
                value.pop();
                return Ok(value);
            }
        }
        Err(JobError::MissingKey(key.to_string()))
    }

    fn node_map(&self, size: u32) -> Result<Option<Vec<u32>>, JobError> {
        let nodes = (0..size).map(|rank| self.number(rank, PMIX_NODEID));
        nodes.collect()
    }

    fn finalize(&self) -> Result<(), JobError> {
        // Under Open MPI 5, fetching from a rank that has ended never returns.
        self.barrier()?;
        let is_finalized = self.is_finalized.write();
        let mut is_finalized = is_finalized.unwrap_or_else(PoisonError::into_inner);
        match std::mem::replace(&mut *is_finalized, true) {
            true => Ok(()),
            false => self.library.finalize(),
        }
    }

    fn finalize_waits(&self) -> bool {
        true
    }

    fn abort(&self, status: i32) {
        if let Ok(_open) = self.hold() {
            self.library.abort(status);
        }
    }
}
