//! Handles whose form in C is not an object's number.

use super::Handle;
use crate::abi::REQUEST_NULL;
use mpi_core::Request;

/// `MPI_File`. C takes it for a pointer, but it holds a handle.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FileHandle(usize);

impl From<Handle> for FileHandle {
    fn from(handle: Handle) -> Self {
        Self(handle as u32 as usize)
    }
}

impl From<FileHandle> for Handle {
    fn from(file: FileHandle) -> Self {
        u32::try_from(file.0).map_or(-1, u32::cast_signed)
    }
}

/// `MPI_Request`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct RequestHandle(u32);

const FIRST_REQUEST: u32 = (REQUEST_NULL as u32).wrapping_sub(Request::NULL.number());

impl RequestHandle {
    #[inline(always)]
    pub fn request(self) -> Request {
        Request::from_number(self.0.wrapping_sub(FIRST_REQUEST))
    }
}

impl From<Handle> for RequestHandle {
    fn from(handle: Handle) -> Self {
        Self(handle.cast_unsigned())
    }
}

impl From<RequestHandle> for Handle {
    fn from(request: RequestHandle) -> Self {
        request.0.cast_signed()
    }
}

impl From<Request> for RequestHandle {
    #[inline(always)]
    fn from(request: Request) -> Self {
        Self(request.number().wrapping_add(FIRST_REQUEST))
    }
}

/// The handle in an `inout` argument, or one that names nothing.
///
/// # Safety
/// `pointer` is null or can be read.
pub unsafe fn handle_at<T: Copy + Into<Handle>>(pointer: *mut T) -> Handle {
    // SAFETY: passed on.
    unsafe { pointer.as_ref() }.map_or(-1, |&handle| handle.into())
}
