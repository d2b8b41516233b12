//! One read or write of one rank, and doing it without the others.

use super::storage::{Direction, Storage};
use super::view::{Cursor, View};
use crate::datatype::{Data, Elements};
use crate::engine::{Mpi, Scratch};
use crate::error::Result;
use crate::status::Status;
use kernel_sim::memory::Sink;
use std::ops::Range;
use std::rc::Rc;

pub struct Access {
    mpi: Mpi,
    direction: Direction,
    view: Rc<View>,
    buffer: Elements,
    /// The data as the file stores it, unless that is as in memory.
    converted: Option<Scratch>,
    /// Its length in the file, in bytes and in etypes.
    len: usize,
    pub etypes: u64,
    /// Its first etype, and bytes of the file that include it all.
    position: u64,
    bounds: Range<u64>,
}

impl Access {
    /// It has yet to be [placed](Self::at).
    pub fn new(mpi: Mpi, direction: Direction, view: Rc<View>, buffer: Elements) -> Result<Self> {
        let (mut len, mut converted) = (buffer.data().len(), None);
        if let Some(conversion) = view.representation.conversion.as_ref().filter(|_| len > 0) {
            len = view.representation.stored(mpi, buffer.datatype())?.size() * buffer.count();
            let stored = converted.insert(Scratch::new(mpi, len));
            if direction == Direction::Write {
                conversion.convert(mpi, direction, &buffer, stored.bytes())?;
            }
        }
        let (unit, etypes) = (view.unit, len as u64 / view.unit);
        ensure!(
            etypes * unit == len as u64,
            Io,
            "{len} bytes are no whole number of etypes of {unit}"
        );
        let has_room = len == 0 || direction == Direction::Read || !view.is_empty();
        ensure!(has_room, Io, "the filetype is empty");
        let (position, bounds) = (0, 0..0);
        Ok(Self {
            mpi,
            direction,
            view,
            buffer,
            converted,
            len,
            etypes,
            position,
            bounds,
        })
    }

    pub fn at(mut self, position: u64) -> Result<Self> {
        (self.position, self.bounds) = (position, self.view.bounds(position, self.len)?);
        Ok(self)
    }

    /// Where the data goes in the file, and the data.
    pub fn parts(&mut self) -> (Cursor<'_>, Data<'_>) {
        let data = (self.converted.as_mut()).map_or(self.buffer.data(), |it| Data::of(it.bytes()));
        (Cursor::new(&self.view, self.position, self.len), data)
    }

    /// Returns how many bytes of the file it moved.
    pub fn run_alone(&mut self, storage: &Storage, is_atomic: bool) -> Result<usize> {
        let (mpi, direction, start) = (self.mpi, self.direction, self.bounds.start);
        let lock =
            (is_atomic && self.len > 0).then(|| storage.lock(direction, self.bounds.clone()));
        let _lock = lock.transpose()?;
        let is_run = !self.view.has_gaps();
        let (mut cursor, data) = self.parts();
        match (
            data.sink().filter(|_| is_run && cursor.next.is_some()),
            direction,
        ) {
            (Some(bytes), Direction::Read) => return storage.read(start, bytes),
            (Some(bytes), Direction::Write) => {
                return storage.write(start, bytes.source()).map(|()| data.len());
            }
            (None, _) => {}
        }
        let mut strides = Vec::new();
        while let Some(start) = cursor.next {
            let taken = cursor.take(start..start + storage.window, &mut strides);
            let mut stretch = Stretch::new(mpi, direction, data, taken.clone());
            if direction == Direction::Write {
                storage.write_strides(start, &strides, stretch.bytes())?;
                continue;
            }
            let len = storage.read_strides(start, &strides, stretch.bytes())?;
            stretch.deliver(len);
            if len < taken.len() {
                return Ok(taken.start + len);
            }
        }
        Ok(cursor.done)
    }

    /// Ends it, once `len` bytes of the file have been moved.
    pub fn finish(self, mut len: usize) -> Result<Status> {
        if let (Some(mut stored), Some(conversion)) =
            (self.converted, &self.view.representation.conversion)
        {
            len = match self.direction {
                Direction::Write => self.buffer.data().len(),
                read => {
                    conversion.convert(self.mpi, read, &self.buffer, &mut stored.bytes()[..len])?
                }
            };
        }
        Ok(Status::of_bytes(len as u64))
    }
}

/// Some of a buffer's packed bytes, side by side: where they are, or else in a copy.
pub struct Stretch<'a> {
    data: Data<'a>,
    packed: Range<usize>,
    copy: Option<Scratch>,
}

impl<'a> Stretch<'a> {
    pub fn new(mpi: Mpi, direction: Direction, data: Data<'a>, packed: Range<usize>) -> Self {
        let mut copy = data
            .sink()
            .is_none()
            .then(|| Scratch::new(mpi, packed.len()));
        if let (Some(copy), Direction::Write) = (&mut copy, direction) {
            data.pack(packed.start, copy.bytes().into());
        }
        Self { data, packed, copy }
    }

    pub fn bytes(&mut self) -> Sink<'_> {
        match &mut self.copy {
            Some(copy) => copy.bytes().into(),
            None => self
                .data
                .part(self.packed.clone())
                .sink()
                .expect("it is a run"),
        }
    }

    /// Puts the first `len` bytes that were read in their places.
    pub fn deliver(self, len: usize) {
        if let Some(mut copy) = self.copy {
            self.data
                .unpack(self.packed.start, copy.bytes()[..len].as_ref().into());
        }
    }
}
