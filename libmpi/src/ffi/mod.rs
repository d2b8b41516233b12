//! The C boundary: entry points and pointers.
//!
//! Apart from [`Address`], only C can make the pointer types of this module, by passing them to an
//! entry point. They are safe to use because the MPI standard binds the caller: each is null, which
//! is checked, or valid for the length and the time that the standard gives. An entry point's
//! signature states each array's length, as in `ranks: Array<Int>[count]`.
#![allow(unsafe_code)]

mod address;
mod allocations;
mod entry;
mod pointer;

pub use address::{Address, Choice};
pub use allocations::Allocations;
pub use entry::{Lock, end_process, enter, enter_any_time, install};
pub use pointer::{Array, Out, Slice, Status, Text};

pub type Int = std::ffi::c_int;
pub type Handle = Int;
/// `MPI_Aint`.
pub type Aint = isize;
/// `MPI_Count`.
pub type Count = i64;

/// Exports a function as both `MPI_name` and `PMPI_name`. Neither goes through the other's symbol,
/// so a profiler that replaces the first sees only the program's own calls.
macro_rules! export {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block) => {
        const _: () = {
            #[inline(never)]
            extern "C" fn call($($argument: $type),*) -> $result $body

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
            extern "C" fn plain($($argument: $type),*) -> $result {
                call($($argument),*)
            }

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiled($($argument: $type),*) -> $result {
                call($($argument),*)
            }
        };
    };
}

/// Turns an entry point's [`Array`] into a [`Slice`] of the length in its signature.
macro_rules! bind_length {
    ($array:ident[$len:expr]) => {
        let len = $len as Int;
        #[allow(unsafe_code)]
        // SAFETY: the signature is the standard's.
        let $array = unsafe { $array.with_len(len) };
    };
}

/// Defines calls that need the library. A body gets it as its first argument and gives a `Result`.
/// An error goes to the handler of the communicator after `on`, or else to the world's.
macro_rules! calls {
    ($(fn $name:ident($mpi:ident $(, $argument:ident: $type:ty $([$len:expr])?)*)
       $(on $comm:ident)? $body:block)*) => {
        deferring_calls! {$(
            fn $name($mpi $(, $argument: $type $([$len])?)*) $(on $comm)? {
                $mpi.post_deferred();
                $body
            }
        )*}
    };
}

/// As `calls`, for bodies that see to the [deferred](crate::deferred) receives themselves.
macro_rules! deferring_calls {
    ($(fn $name:ident($mpi:ident $(, $argument:ident: $type:ty $([$len:expr])?)*)
       $(on $comm:ident)? $body:block)*) => {$(
        export!($name($($argument: $type),*) -> Int {
            let comm = [$($comm,)? $crate::abi::COMM_WORLD][0];
            let name = concat!("MPI_", stringify!($name));
            $crate::ffi::enter(name, comm, #[inline(always)] move |$mpi| {
                $($(bind_length!($argument[$len]);)?)*
                $body
            })
        });
    )*};
}

/// Defines calls that also work before `MPI_Init` and after `MPI_Finalize`.
macro_rules! calls_at_any_time {
    ($(fn $name:ident($($argument:ident: $type:ty $([$len:expr])?),*) $body:block)*) => {$(
        export!($name($($argument: $type),*) -> Int {
            $($(bind_length!($argument[$len]);)?)*
            $crate::ffi::enter_any_time(concat!("MPI_", stringify!($name)), move || $body)
        });
    )*};
}

/// Variables that programs built for MPICH refer to. Only their values' being distinct matters.
#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: &Int = &1;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: &Int = &2;

/// `MPI_COMM_DUP_FN` and its like.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Dup_fn(
    _object: Handle,
    _key: Int,
    _state: Address,
    value: Address,
    copy: Out<Address>,
    keep: Out<Int>,
) -> Int {
    let copied = copy.set(value).and_then(|()| keep.set(1));
    copied.map_or_else(|error| error.class, |()| crate::abi::SUCCESS)
}
