//! Memory shared between processes: a sealed memfd, mapped by each.
#![allow(unsafe_code)]

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::ptr::NonNull;

/// Makes `len` zero bytes of shareable memory, which cost nothing until they are touched.
///
/// The size is sealed, so no holder of the file can make another's mapping fault.
pub fn sealed_memfd(name: &str, len: usize) -> io::Result<File> {
    // Past this limit the kernel would end the process with SIGXFSZ.
    let (most, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if len as u128 > most.into() {
        let why = format!("{len} bytes of shared memory exceed the file size limit (ulimit -f)");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(crate::descriptor::above_stdio(|| {
        memfd_create(name, flags)
    })?);
    file.set_len(len as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// The whole of a [`sealed_memfd`], mapped. Other processes may change it at any time, so its
/// bytes are copied and never lent.
#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps `file`, which must be sealed against shrinking. Like `/proc/self/mem`, a file is a way
    /// round the borrow checker: map a peer's segments, and never write to this process's own.
    pub fn new(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(io::Error::other("shared memory is not sealed"));
        }
        MmapRaw::map_raw(file).map(Self)
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The address of `len` bytes at `offset`. Panics unless they are inside the mapping.
    #[inline]
    pub fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.0.len() && len <= self.0.len() - offset);
        NonNull::new(self.0.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not at 0")
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let from = self.at(offset, into.len());
        // SAFETY: `at` checked the range, and the seal keeps it mapped.
        unsafe { from.as_ptr().copy_to(into.as_mut_ptr(), into.len()) }
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        let into = self.at(offset, from.len());
        // SAFETY: as in `read`.
        unsafe { into.as_ptr().copy_from(from.as_ptr(), from.len()) }
    }

    /// Shows `reader` a range that its owner has offered, and so leaves alone.
    pub fn with_offered<T>(&self, offset: usize, len: usize, reader: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: `at` checked the range, and an offered buffer is not written until it is pulled.
        reader(unsafe { NonNull::slice_from_raw_parts(self.at(offset, len), len).as_ref() })
    }
}
