//! How the copies of this crate in a process come to use one allocator.
//!
//! The shared heap's library lends its own. That is a Rust structure, so it goes only to a copy
//! that has the same layout and the same rules for it: one from the same source and compiler.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::ffi::{CStr, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The function that the shared heap's library exports. It takes a [`build`], and gives the
/// allocator or null.
pub const LENDER: &CStr = c"devmpi_shared_heap";

/// A type's id covers the compiler and its options, but not edits to the source.
const SOURCE: u64 = fnv1a(include_bytes!("block.rs"))
    ^ fnv1a(include_bytes!("device.rs"))
    ^ fnv1a(include_bytes!("free_list.rs"))
    ^ fnv1a(include_bytes!("huge_pages.rs"))
    ^ fnv1a(include_bytes!("mapping.rs"))
    ^ fnv1a(include_bytes!("protections.rs"))
    ^ fnv1a(include_bytes!("segment.rs"))
    ^ fnv1a(include_bytes!("snapshot.rs"))
    ^ fnv1a(include_bytes!("spans.rs"));

const fn fnv1a(mut bytes: &[u8]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}

/// What tells this build of `T` from any other.
pub fn build<T: 'static>() -> u64 {
    let mut hasher = DefaultHasher::new();
    (TypeId::of::<T>(), SOURCE).hash(&mut hasher);
    hasher.finish()
}

/// The address of `name` in `scope`, a handle for `dlsym`. It leaves nothing for `dlerror`.
///
/// # Safety
/// `scope` is valid.
pub unsafe fn symbol(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the caller's promise.
    let address = unsafe { libc::dlsym(scope, name.as_ptr()) };
    if address.is_null() {
        // SAFETY: it takes no argument.
        unsafe { libc::dlerror() };
    }
    (!address.is_null()).then_some(address)
}

/// The shared heap's allocator, if that library is loaded and of this build.
pub fn find<T: Sync + 'static>() -> Option<&'static T> {
    type Lender<T> = extern "C" fn(u64) -> Option<&'static T>;
    // SAFETY: the function has this type, and its library is never unloaded.
    let lender = unsafe {
        std::mem::transmute::<*mut c_void, Lender<T>>(symbol(libc::RTLD_DEFAULT, LENDER)?)
    };
    lender(build::<T>())
}
