//! Memory shared between processes: a sealed memfd, mapped by each.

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

/// The whole of a [`sealed_memfd`], mapped. It gives only addresses:
/// [`SharedBytes::map`](super::SharedBytes::map) is the safe way to the bytes.
#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps `file`, which must be sealed against shrinking.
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
}
