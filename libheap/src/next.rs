//! The functions that this library replaces, as the next library defines them.

use libc::{c_int, c_void, pthread_attr_t};
use std::ffi::CStr;
use std::mem::transmute;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

/// Defines each function as a jump through a pointer. At first that leads to code which looks them
/// all up. A call that `dlsym` makes meanwhile gives the value after `=`.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $meanwhile:expr;)*) => {
        $(
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: the pointer is to a function of this type, with the caller's contract.
                unsafe {
                    transmute::<*mut c_void, Function>($name::TARGET.load(Relaxed))($($argument),*)
                }
            }

            mod $name {
                use super::*;

                pub static TARGET: AtomicPtr<c_void> = AtomicPtr::new(first as _);

                unsafe extern "C" fn first($($argument: $type),*) -> $result {
                    match look_up() {
                        // SAFETY: the caller's promise.
                        true => unsafe { super::$name($($argument),*) },
                        false => $meanwhile,
                    }
                }
            }
        )*

        /// Returns whether this call did it. There is only one thread, since making one allocates.
        pub fn look_up() -> bool {
            static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
            if HAS_BEGUN.swap(true, Relaxed) {
                return false;
            }
            $(
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                // SAFETY: the name ends with a zero.
                let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name) };
                if !found.is_null() {
                    $name::TARGET.store(found, Relaxed);
                }
            )*
            true
        }
    };
}

const NULL: *mut c_void = std::ptr::null_mut();

functions! {
    malloc(len: usize) -> *mut c_void = NULL;
    free(block: *mut c_void) -> () = ();
    calloc(count: usize, len: usize) -> *mut c_void = NULL;
    realloc(block: *mut c_void, len: usize) -> *mut c_void = NULL;
    aligned_alloc(align: usize, len: usize) -> *mut c_void = NULL;
    memalign(align: usize, len: usize) -> *mut c_void = NULL;
    posix_memalign(result: *mut *mut c_void, align: usize, len: usize) -> c_int = libc::ENOMEM;
    valloc(len: usize) -> *mut c_void = NULL;
    pvalloc(len: usize) -> *mut c_void = NULL;
    malloc_usable_size(block: *mut c_void) -> usize = 0;
    malloc_trim(pad: usize) -> c_int = 0;
    madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int = -1;
    mprotect(start: *mut c_void, len: usize, access: c_int) -> c_int = -1;
    pthread_attr_setstack(to: *mut pthread_attr_t, start: *mut c_void, len: usize) -> c_int
        = libc::EINVAL;
}

/// The load address of the object that defines `name` for `scope`.
fn definer(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    /// From `dlfcn.h`.
    const RTLD_DL_SYMENT: c_int = 1;
    #[cfg(target_pointer_width = "64")]
    type Symbol = libc::Elf64_Sym;
    #[cfg(target_pointer_width = "32")]
    type Symbol = libc::Elf32_Sym;

    // SAFETY: zeros are an empty `Dl_info`, and `dladdr1` takes any address.
    unsafe {
        let (mut info, mut symbol) = (std::mem::zeroed(), NULL);
        let address = libc::dlsym(scope, name.as_ptr());
        libc::dladdr1(address, &mut info, &mut symbol, RTLD_DL_SYMENT);
        // A program that takes a function's address may have a stub for it, which defines nothing.
        let is_defined = symbol.cast::<Symbol>().as_ref()?.st_shndx != 0;
        is_defined.then_some(info.dli_fbase)
    }
}

/// Whether the program has an allocator other than this library and the C library. Its other
/// entry points, such as `operator delete`, would not know our blocks.
pub fn has_other_allocator() -> bool {
    let ours = definer(libc::RTLD_DEFAULT, c"devmpi_shared_heap");
    let c_library = definer(libc::RTLD_NEXT, c"gnu_get_libc_version");
    [c"malloc", c"free"].into_iter().any(|name| {
        definer(libc::RTLD_DEFAULT, name).is_some_and(|first| Some(first) != ours)
            || definer(libc::RTLD_NEXT, name) != c_library
    })
}
