//! The bytes of one message, where they lie.
#![allow(unsafe_code)]

use super::form::Form;
use super::layout::{Layout, Places};
use super::moves::order;
use super::stride::Stride;
use crate::address::Address;
use crate::engine::{Mpi, Scratch};
use dev_mpi::{Chunks, Endpoint, Envelope, Fault, Outcome, Payload, Status};
use kernel_sim::memory::{CallerBytes, Sink, Source};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, from_ref};

/// It stays in the nearest cache.
const PIECE_BYTES: usize = 8 << 10;
/// The most that is packed straight into a channel. Plain stores wait for each line that the peer
/// has read to come back, and a long copy does not. Between distant cores that saves more than
/// packing into the nearest cache first costs.
const MAX_DIRECT_BYTES: usize = 4 << 10;

/// Bytes that can be read and written. It owns nothing, so it can stay in registers.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    start: Address,
    len: usize,
    /// The form of the elements, unless the bytes lie side by side from `start`.
    form: Option<&'a Form>,
}

impl<'a> Data<'a> {
    /// # Safety
    /// The bytes can be used for as long as the result is.
    #[inline(always)]
    pub(super) unsafe fn new(start: Address, len: usize, form: Option<&'a Form>) -> Self {
        Self { start, len, form }
    }

    /// Bytes that lie side by side.
    #[inline(always)]
    pub fn of(bytes: &'a mut [u8]) -> Self {
        let (len, form) = (bytes.len(), None);
        let start = Address::of(&raw mut *bytes);
        Self { start, len, form }
    }

    /// The length when packed.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "nobody asks")]
    pub fn len(self) -> usize {
        self.len
    }

    /// Some of the bytes. Panics unless they are inside and all lie side by side.
    #[inline(always)]
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(self.form.is_none() && start <= end && end <= self.len);
        let (start, len) = (self.start.offset(start as isize), end - start);
        Self { start, len, ..self }
    }

    /// These bytes and then `next`, if they all lie side by side.
    pub fn join(self, next: Self) -> Option<Self> {
        let (len, end) = (self.len + next.len, self.start.offset(self.len as isize));
        match (self.len, next.len) {
            (_, 0) => Some(self),
            (0, _) => next.form.is_none().then_some(next),
            _ if self.form.is_some() || next.form.is_some() || end != next.start => None,
            _ => Some(Self { len, ..self }),
        }
    }

    /// The bytes to copy, if they lie side by side.
    #[inline(always)]
    pub fn sink(self) -> Option<Sink<'a>> {
        // SAFETY: they can be used for as long as `self` can.
        let sink = unsafe { Sink::new(self.start.bytes(self.len).sink().as_ptr(), self.len) };
        self.form.is_none().then_some(sink)
    }

    /// The bytes, if they lie side by side.
    #[inline(always)]
    pub(crate) fn run(self) -> Option<NonNull<[u8]>> {
        // SAFETY: only the pointer is taken.
        let start = unsafe { self.start.bytes(self.len) }.sink().as_ptr();
        let start = NonNull::new(start).unwrap_or(NonNull::dangling());
        (self.form.is_none()).then_some(NonNull::slice_from_raw_parts(start, self.len))
    }

    /// See [`Endpoint::try_send`].
    #[inline(always)]
    pub(crate) fn try_send(self, endpoint: &mut Endpoint, to: Envelope) -> bool {
        match self.run() {
            // SAFETY: MPI lets nobody write to a buffer that is being sent.
            Some(bytes) => endpoint.try_send(to, unsafe { bytes.as_ref() }),
            None => self.try_send_packed(endpoint, to),
        }
    }

    #[inline(never)]
    fn try_send_packed(self, endpoint: &mut Endpoint, to: Envelope) -> bool {
        self.len <= MAX_DIRECT_BYTES
            && endpoint.try_send_with(to, self.len, |into| Data::of(into).copy_from(self))
    }

    /// See [`Endpoint::try_receive`].
    #[inline(always)]
    pub(crate) fn try_receive(self, endpoint: &mut Endpoint, from: Envelope) -> Option<Outcome> {
        match self.run() {
            // SAFETY: MPI lets nobody else use a buffer that is being received into.
            Some(mut bytes) => endpoint.try_receive(from, unsafe { bytes.as_mut() }),
            None => self.try_receive_packed(endpoint, from),
        }
    }

    #[inline(never)]
    fn try_receive_packed(self, endpoint: &mut Endpoint, from: Envelope) -> Option<Outcome> {
        let mut outcome = None;
        endpoint.receive_directly(|envelope, bytes| {
            let (start, len, form) = (Address::of(bytes), bytes.len(), None);
            (from.accepts(envelope) && len <= self.len).then(|| {
                self.copy_from(Data { start, len, form });
                outcome = Some(Outcome {
                    status: Status::Ok,
                    envelope,
                    bytes: len as u64,
                });
                false
            })
        });
        outcome
    }

    /// The bytes, for a request.
    ///
    /// # Safety
    /// The request ends while the bytes can still be used.
    #[inline(always)]
    pub(crate) unsafe fn payload(self) -> Payload {
        match self.form {
            // SAFETY: passed on.
            None => unsafe { self.start.bytes(self.len) }.into(),
            Some(form) => Spread::new(self.start, form, self.len).into(),
        }
    }

    /// Takes as much of `source` as fits.
    #[inline(always)]
    pub fn copy_from(self, source: Data) {
        let len = self.len.min(source.len);
        // SAFETY: both have `len` bytes, and a piece has its own length.
        unsafe {
            match (self.form, source.form) {
                _ if self.start == source.start
                    && self.form.map(from_ref) == source.form.map(from_ref) => {}
                (None, None) => self.start.copy_from(source.start, len),
                (None, Some(from)) => from.copy::<true>(source.start, 0, self.start, len),
                (Some(to), None) => to.copy::<false>(self.start, 0, source.start, len),
                (Some(to), Some(from)) => in_pieces(len, move |done, piece, len| {
                    from.copy::<true>(source.start, done, piece, len);
                    to.copy::<false>(self.start, done, piece, len);
                }),
            }
        }
    }

    /// Fills `into` with the packed bytes that follow the first `skip`. Panics past their end.
    pub fn pack(self, skip: usize, into: Sink) {
        // SAFETY: the view has that length, and can be written.
        unsafe { self.copy::<true>(skip, Address::of(into.as_ptr()), into.source().len()) }
    }

    /// Sets the packed bytes that follow the first `skip`. Panics past their end.
    #[inline(always)]
    pub fn unpack(self, skip: usize, from: Source) {
        // SAFETY: the view has that length.
        unsafe { self.copy::<false>(skip, Address::of(from.as_ptr()), from.len()) }
    }

    /// # Safety
    /// `packed` has `len` bytes, which can be written if `PACK`.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(self, skip: usize, packed: Address, len: usize) {
        assert!(skip <= self.len && len <= self.len - skip);
        let (to, from) = order::<PACK>(packed, self.start.offset(skip as isize));
        // SAFETY: both have those bytes.
        unsafe {
            match self.form {
                None => to.copy_from(from, len),
                Some(form) => form.copy::<PACK>(self.start, skip, packed, len),
            }
        }
    }

    /// Fills `into` with the bytes of `strides`. Panics unless they are inside, and fill it exactly.
    pub fn gather(self, strides: &[Stride], into: Sink) {
        // SAFETY: the view has that length, and can be written.
        unsafe {
            self.copy_strides::<true>(strides, Address::of(into.as_ptr()), into.source().len())
        }
    }

    /// The inverse of [`gather`](Self::gather).
    pub fn scatter(self, strides: &[Stride], from: Source) {
        // SAFETY: the view has that length.
        unsafe { self.copy_strides::<false>(strides, Address::of(from.as_ptr()), from.len()) }
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn copy_strides<const PACK: bool>(
        self,
        strides: &[Stride],
        mut packed: Address,
        mut left: usize,
    ) {
        for stride in strides {
            let [len, step, count] = [stride.len, stride.step, stride.count].map(u128::from);
            assert!(count > 0 && (1..=step).contains(&len) && len * count <= left as u128);
            let end = u128::from(stride.offset.cast_unsigned()) + step * (count - 1) + len;
            assert!(self.form.is_none() && end <= self.len as u128);
            let (first, places) = (
                self.start.offset(stride.offset as isize),
                Places::Every(step as isize),
            );
            // SAFETY: both have those bytes, as was just checked.
            unsafe {
                Layout::run(len as usize).copy_array::<PACK>(
                    &places,
                    first,
                    0,
                    packed,
                    stride.bytes(),
                )
            };
            (packed, left) = (
                packed.offset(stride.bytes() as isize),
                left - stride.bytes(),
            );
        }
        assert_eq!(left, 0);
    }

    /// A packed copy.
    #[inline]
    pub fn set_aside(self, mpi: Mpi) -> Scratch {
        let mut scratch = Scratch::new(mpi, self.len);
        Data::of(scratch.bytes()).copy_from(self);
        scratch
    }
}

impl From<CallerBytes> for Data<'_> {
    #[inline(always)]
    fn from(bytes: CallerBytes) -> Self {
        let (start, len) = (Address::of(bytes.sink().as_ptr()), bytes.source().len());
        let form = None;
        Self { start, len, form }
    }
}

impl<'a> From<Sink<'a>> for Data<'a> {
    #[inline(always)]
    fn from(bytes: Sink<'a>) -> Self {
        let (start, len) = (Address::of(bytes.as_ptr()), bytes.source().len());
        let form = None;
        Self { start, len, form }
    }
}

impl Form {
    /// # Safety
    /// As for [`Layout::copy_array`].
    #[inline]
    unsafe fn copy<const PACK: bool>(
        &self,
        array: Address,
        skip: usize,
        packed: Address,
        len: usize,
    ) {
        let places = &Places::Every(self.extent());
        // SAFETY: passed on.
        unsafe { (self.layout).copy_array::<PACK>(places, array, skip, packed, len) }
    }
}

/// Calls `copy` with the offset of each piece of `len` bytes, room for it, and its length.
#[inline(never)]
fn in_pieces(len: usize, copy: impl Fn(usize, Address, usize)) {
    let mut room = [MaybeUninit::<u8>::uninit(); PIECE_BYTES];
    for done in (0..len).step_by(PIECE_BYTES) {
        copy(
            done,
            Address::of(&raw mut room),
            PIECE_BYTES.min(len - done),
        );
    }
}

/// An array with holes, as the driver packs and unpacks it. It shares the layout, since the program
/// may free the datatype first.
struct Spread {
    array: Address,
    layout: Layout,
    extent: isize,
    len: usize,
}

impl Spread {
    #[inline(never)]
    fn new(array: Address, form: &Form, len: usize) -> Box<Self> {
        Box::new(Self {
            array,
            layout: form.layout.clone(),
            extent: form.extent(),
            len,
        })
    }

    /// # Safety
    /// `packed` has `len` bytes, which can be written if `PACK`.
    unsafe fn copy<const PACK: bool>(&self, skip: u64, packed: Address, len: usize) {
        assert!(skip.saturating_add(len as u64) <= self.len as u64);
        let places = &Places::Every(self.extent);
        // SAFETY: the array has those bytes, and outlives its request.
        unsafe { (self.layout).copy_array::<PACK>(places, self.array, skip as usize, packed, len) }
    }
}

impl Chunks for Spread {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let (len, start) = (into.len(), Address::of(&raw mut *into));
        // SAFETY: `into` has `len` bytes, and a piece has its own length.
        unsafe {
            // A whole message goes to the driver's own buffer, and a part into the channel.
            if len == self.len || len <= MAX_DIRECT_BYTES {
                self.copy::<true>(offset, start, len);
            } else {
                in_pieces(len, |done, piece, len| {
                    self.copy::<true>(offset + done as u64, piece, len);
                    start.offset(done as isize).copy_from(piece, len);
                });
            }
        }
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        // SAFETY: the view has that length.
        unsafe { self.copy::<false>(offset, Address::of(from.as_ptr()), from.len()) };
        Ok(())
    }
}
