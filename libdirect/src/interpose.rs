//! Standing in for a function of the C library.

use libc::{c_int, c_void};
use nix::errno::Errno;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Exports functions under the C library's names.
///
/// ```text
/// [name, alias](argument: Type; variadic_argument: Type) -> Type, if guard => |next| answer;
/// ```
///
/// A call that fails the guard jumps to the next library's function. Otherwise `answer` runs, with
/// that function as `next`, and passes the call on by giving `None`.
macro_rules! interpose {
    ($([$($name:ident),+] $arguments:tt -> $result:ty, if $guard:expr => |$next:pat_param| $answer:expr;)*) => {
        $($(interpose!(@one $name $arguments, $result, $guard, $next, $answer);)+)*
    };
    (@one $name:ident ($($fixed:ident: $kind:ty),*), $($rest:tt)*) => {
        interpose!(@define $name ($($fixed: $kind),*) ($($kind),*), $($rest)*);
    };
    (@one $name:ident ($($fixed:ident: $kind:ty),*; $($more:ident: $other:ty),+), $($rest:tt)*) => {
        interpose!(@define $name ($($fixed: $kind,)* $($more: $other),+) ($($kind,)* ...), $($rest)*);
    };
    (@define $name:ident ($($argument:ident: $kind:ty),*) $kinds:tt, $result:ty, $guard:expr, $next:pat_param, $answer:expr) => {
        // Cancelling a thread unwinds through whichever of these it is blocked in.
        const _: () = {
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

            type Next = unsafe extern "C-unwind" fn $kinds -> $result;
            static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(first_call as _);

            /// The first call may be in a signal handler, where a symbol cannot be looked up.
            // SAFETY: the loader calls each entry of this section once, as a C function.
            #[unsafe(link_section = ".init_array")]
            #[used]
            static AT_LOAD: extern "C" fn() -> bool = look_up;

            extern "C" fn look_up() -> bool {
                $crate::interpose::look_up(concat!(stringify!($name), "\0"), &NEXT)
            }

            fn next() -> Next {
                // SAFETY: it is `first_call` or the C library's function, which have this type.
                unsafe { std::mem::transmute::<*mut libc::c_void, Next>(NEXT.load(Relaxed)) }
            }

            /// For libraries that start before this one.
            unsafe extern "C-unwind" fn first_call($($argument: $kind),*) -> $result {
                match look_up() {
                    // SAFETY: the arguments are the caller's own.
                    true => unsafe { next()($($argument),*) },
                    false => $crate::interpose::reply(Err(nix::errno::Errno::ENOSYS)),
                }
            }

            #[inline(never)]
            #[allow(unused_unsafe)]
            unsafe extern "C-unwind" fn answer($($argument: $kind),*) -> $result {
                let $next = next();
                // SAFETY: the caller promises of the arguments what the C library asks.
                unsafe { $answer }.unwrap_or_else(|| unsafe { next()($($argument),*) })
            }

            // SAFETY: it has the name and the type of the function that it stands in for.
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $kind),*) -> $result {
                // SAFETY: as in `answer`.
                unsafe { if $guard { answer($($argument),*) } else { next()($($argument),*) } }
            }
        };
    };
}

/// Finds the next library's function. An older C library may have none of this `name`.
pub fn look_up(name: &str, next: &AtomicPtr<c_void>) -> bool {
    assert!(name.ends_with('\0'));
    // SAFETY: the name ends in a zero.
    let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) };
    match found.is_null() {
        // SAFETY: it only clears our failure, which the program must not take for its own.
        true => _ = unsafe { libc::dlerror() },
        false => next.store(found, Relaxed),
    }
    !found.is_null()
}

/// What a function of the C library returns.
pub trait Returned {
    /// The value that tells the caller to look at `errno`.
    const FAILURE: Self;
}

macro_rules! failures {
    ($($kind:ty = $value:expr),*) => {
        $(impl Returned for $kind {
            const FAILURE: Self = $value;
        })*
    };
}

failures!(
    c_int = -1,
    i64 = -1,
    isize = -1,
    usize = libc::SIG_ERR,
    () = ()
);
failures!(*mut c_void = libc::MAP_FAILED);
failures!(*mut libc::c_char = std::ptr::null_mut(), *mut libc::FILE = std::ptr::null_mut());

/// Puts a result as C does.
#[inline]
pub fn reply<T: Returned>(result: nix::Result<T>) -> T {
    result.unwrap_or_else(|errno: Errno| {
        errno.set();
        T::FAILURE
    })
}
