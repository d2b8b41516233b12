//! Views: which bytes of a file a rank sees, and how its data is stored there.
//!
//! The bytes of a view, one after another, are its *stream*.

use super::storage::Direction;
use crate::datatype::{Datatype, Elements, Named, Stride};
use crate::engine::Mpi;
use crate::error::Result;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

/// How data is stored in a file, unless that is as in memory.
pub trait Conversion {
    /// The length of a predefined datatype in the file.
    fn size_of(&self, mpi: Mpi, name: Named) -> Result<usize>;

    /// Converts between `buffer` and `stored`, which may be short after a read. Returns how many
    /// of the buffer's bytes were converted.
    fn convert(
        &self,
        mpi: Mpi,
        direction: Direction,
        buffer: &Elements,
        stored: &mut [u8],
    ) -> Result<usize>;
}

struct External32;

impl Conversion for External32 {
    fn size_of(&self, _: Mpi, name: Named) -> Result<usize> {
        Ok(name.external_size())
    }

    fn convert(
        &self,
        mpi: Mpi,
        direction: Direction,
        buffer: &Elements,
        stored: &mut [u8],
    ) -> Result<usize> {
        match direction {
            Direction::Read => buffer.import(mpi, stored),
            Direction::Write => buffer.export(mpi, stored).map(|()| buffer.data().len()),
        }
    }
}

/// A data representation.
#[derive(Clone)]
pub struct Representation {
    /// What the program calls it.
    pub name: String,
    /// There is none if data is stored as in memory.
    pub conversion: Option<Rc<dyn Conversion>>,
}

impl Representation {
    /// One of the standard's three.
    pub fn predefined(name: &str) -> Option<Self> {
        let conversion: Option<Rc<dyn Conversion>> = match name {
            "native" | "internal" => None,
            "external32" => Some(Rc::new(External32)),
            _ => return None,
        };
        let name = name.into();
        Some(Self { name, conversion })
    }

    /// A datatype as it lies in the file.
    pub fn stored(&self, mpi: Mpi, datatype: &Rc<Datatype>) -> Result<Rc<Datatype>> {
        match &self.conversion {
            None => Ok(datatype.clone()),
            Some(conversion) => datatype.with_sizes(&|name| conversion.size_of(mpi, name)),
        }
    }
}

/// The arguments of `MPI_File_set_view`.
pub struct View {
    /// Where it begins in the file.
    pub displacement: u64,
    /// What offsets count.
    pub etype: Rc<Datatype>,
    /// It is repeated from the displacement on.
    pub filetype: Rc<Datatype>,
    /// How its data is stored.
    pub representation: Representation,
    /// The filetype, and the length of an etype, as they are stored.
    tile: Rc<Datatype>,
    pub(super) unit: u64,
}

impl View {
    /// One that begins at the start of the file.
    pub(super) fn new(
        mpi: Mpi,
        [etype, filetype]: [Rc<Datatype>; 2],
        representation: Representation,
        may_overlap: bool,
    ) -> Result<Self> {
        let are_committed = etype.is_committed() && filetype.is_committed();
        ensure!(
            are_committed,
            Type,
            "the etype or the filetype is not committed"
        );
        let tile = representation.stored(mpi, &filetype)?;
        let unit = representation.stored(mpi, &etype)?.size();
        ensure!(
            tile.size().is_multiple_of(unit),
            Arg,
            "the filetype is not made of whole etypes"
        );
        let is_forward = tile.true_bounds().lower >= 0 && tile.extent() >= 0;
        ensure!(
            is_forward,
            Io,
            "the filetype has a negative displacement or extent"
        );
        ensure!(
            ascends(&tile, may_overlap),
            Io,
            "the filetype's displacements decrease, or overlap in a file that can be written"
        );
        let (displacement, unit) = (0, unit.max(1) as u64);
        Ok(Self {
            displacement,
            etype,
            filetype,
            representation,
            tile,
            unit,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    pub(super) fn has_gaps(&self) -> bool {
        !self.tile.is_dense() && !self.is_empty()
    }

    /// Bytes of the file that include `len` bytes of the stream from etype `position` on.
    pub(super) fn bounds(&self, position: u64, len: usize) -> Result<Range<u64>> {
        let (size, bounds) = (self.tile.size().max(1) as u128, self.tile.true_bounds());
        let first = u128::from(position) * u128::from(self.unit);
        let base = u128::from(self.displacement) + bounds.lower as u128;
        let (start, end) = match self.has_gaps() {
            false => (first, first + len as u128),
            true => {
                let tile_of = |byte: u128| (byte / size).saturating_mul(self.tile.extent() as u128);
                let last = first + len.saturating_sub(1) as u128;
                (
                    tile_of(first),
                    tile_of(last).saturating_add(bounds.extent() as u128),
                )
            }
        };
        let fits = end.max(first + len as u128).saturating_add(base) <= i64::MAX as u128;
        ensure!(
            fits,
            Arg,
            "the offset {position} is beyond the largest file"
        );
        Ok((base + start) as u64..(base + end) as u64)
    }

    /// Visits the strides of `len` bytes of the stream, with their offsets in the file.
    fn walk(&self, start: u64, len: usize, mut visit: impl FnMut(Stride) -> ControlFlow<()>) {
        let size = self.tile.size().max(1) as u64;
        let base = self.displacement + start / size * self.tile.extent() as u64;
        let skip = (start % size) as usize;
        self.tile.each_stride(skip..skip + len, |stride| {
            let offset = stride.offset.wrapping_add_unsigned(base);
            visit(Stride { offset, ..stride })
        });
    }

    /// Where a byte of the stream is in the file.
    fn place_of(&self, byte: u64) -> u64 {
        let mut place = self.displacement;
        self.walk(byte, 1, |stride| {
            place = stride.offset as u64;
            ControlFlow::Break(())
        });
        place
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, position: i64) -> Result<u64> {
        let position = natural(position)?;
        self.bounds(position, 1)
            .map(|_| self.place_of(position * self.unit))
    }

    /// The first etype that does not begin within a file of `size` bytes.
    pub(super) fn end(&self, size: u64) -> u64 {
        let (mut low, mut high) = (0, if self.is_empty() { 0 } else { size });
        while low < high {
            let middle = low.midpoint(high);
            match self
                .byte_offset(middle as i64)
                .is_ok_and(|offset| offset < size)
            {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }
}

/// Whether its runs are in the order that the standard asks for. Nothing here depends on that, so
/// only the start of a long list is checked.
fn ascends(datatype: &Datatype, may_overlap: bool) -> bool {
    let (mut floor, mut left, mut ascends) = (0, 1 << 16, true);
    datatype.each_stride(0..datatype.size(), |stride| {
        (ascends, left) = (stride.offset >= floor, left - 1);
        floor = stride.offset + (stride.span() - if may_overlap { stride.len } else { 0 }) as i64;
        if ascends && left > 0 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    ascends
}

pub fn natural(offset: i64) -> Result<u64> {
    (offset.try_into()).map_err(|_| error!(Arg, "the offset {offset} is negative"))
}

/// A stretch of a view's stream, which is taken a window of the file at a time.
pub struct Cursor<'a> {
    view: &'a View,
    start: u64,
    pub len: usize,
    /// How many bytes have been taken.
    pub done: usize,
    /// Where the next one is in the file, if there is one.
    pub next: Option<u64>,
}

impl<'a> Cursor<'a> {
    /// The stretch has been checked with [`View::bounds`].
    pub fn new(view: &'a View, position: u64, len: usize) -> Self {
        let start = position * view.unit;
        let next = (len > 0 && !view.is_empty()).then(|| view.place_of(start));
        Self {
            view,
            start,
            len,
            done: 0,
            next,
        }
    }

    /// The offset after its last byte, and about how many runs it has. It is not empty.
    pub fn survey(&self) -> (u64, u64) {
        let (mut strides, mut runs, mut bytes) = (0, 0, 0);
        self.view.walk(self.start, self.len, |stride| {
            (strides, runs, bytes) = (
                strides + 1,
                runs + stride.count,
                bytes + stride.bytes() as u64,
            );
            if strides < 16 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let len = self.len as u64;
        (
            self.view.place_of(self.start + len - 1) + 1,
            len / (bytes / runs),
        )
    }

    /// Takes bytes until one is outside `window`. Their strides count from its start.
    pub fn take(&mut self, window: Range<u64>, strides: &mut Vec<Stride>) -> Range<usize> {
        let first = self.done;
        strides.clear();
        if self.next.take_if(|next| window.contains(next)).is_none() {
            return first..first;
        }
        self.view
            .walk(self.start + first as u64, self.len - first, |stride| {
                let place = stride.offset as u64;
                let room = if window.contains(&place) {
                    window.end - place
                } else {
                    0
                };
                let count = match stride.span() <= room {
                    true => stride.count,
                    false => room
                        .checked_sub(stride.len)
                        .map_or(0, |it| it / stride.step + 1),
                };
                let offset = stride.offset - window.start as i64;
                let mut add = |part: Stride| {
                    if part.bytes() > 0 {
                        self.done += part.bytes();
                        strides.push(part);
                    }
                };
                add(Stride {
                    offset,
                    count,
                    ..stride
                });
                if count == stride.count {
                    return ControlFlow::Continue(());
                }
                let whole = count * stride.step;
                let cut = room.saturating_sub(whole);
                add(Stride::run(offset + whole as i64, cut));
                self.next = Some(place + whole + cut);
                ControlFlow::Break(())
            });
        first..self.done
    }
}
