//! The shared file pointer.
//!
//! A collective call sets it on every rank, which begins an *epoch*. Within an epoch it only moves
//! forward, so at the next collective call it is the highest value that any rank has left it at.
//! Only independent calls need more: a small file under a lock, which works across nodes and needs
//! nothing from a rank that computes.

use super::storage::{Direction, Storage};
use crate::engine::Mpi;
use crate::error::Result;
use std::cell::{Cell, OnceCell};
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use zerocopy::IntoBytes;

pub struct SharedPointer {
    /// A rank that is alone has none.
    path: Option<PathBuf>,
    /// It holds an epoch and a value, unless it is empty.
    storage: OnceCell<Storage>,
    epoch: Cell<u64>,
    /// Where this rank last left it.
    pub known: Cell<u64>,
}

impl SharedPointer {
    pub fn new(path: Option<PathBuf>, value: u64) -> Self {
        let (epoch, known) = (Cell::new(1), Cell::new(value));
        Self {
            path,
            storage: OnceCell::new(),
            epoch,
            known,
        }
    }

    /// Every rank calls this, once all have stopped using the old value.
    pub fn set(&self, value: u64) {
        self.epoch.update(|epoch| epoch + 1);
        self.known.set(value);
    }

    /// Moves it on, and gives its old value.
    pub fn advance(&self, mpi: Mpi, by: u64) -> Result<u64> {
        let mut old = self.known.get();
        if let Some(path) = self.path.as_ref().filter(|it| by > 0 || it.exists()) {
            if self.storage.get().is_none() {
                let mut options = OpenOptions::new();
                options
                    .write(true)
                    .create(true)
                    .mode(0o600)
                    .custom_flags(libc::O_NOFOLLOW);
                _ = self.storage.set(Storage::open(mpi, path, &options)?);
            }
            let storage = self.storage.get().expect("it is open");
            let mut words = [0_u64; 2];
            let _lock = storage.lock(Direction::Write, 0..size_of_val(&words) as u64)?;
            storage.read_padded(0, words.as_mut_bytes())?;
            old = if words[0] == self.epoch.get() {
                words[1]
            } else {
                old
            };
            storage.write(
                0,
                [self.epoch.get(), old.saturating_add(by)].as_bytes().into(),
            )?;
        }
        self.known.set(old.saturating_add(by));
        Ok(old)
    }

    /// Removes its file, which no rank needs any more.
    pub fn remove(&self) {
        if let Some(storage) = self.storage.get() {
            _ = std::fs::remove_file(&storage.path);
        }
    }
}
