//! `MPI_IN_PLACE` and the like. In Fortran they are variables in common blocks, and a call knows
//! them by their addresses.
//!
//! Every Fortran program and library defines those blocks itself, and the loader makes all use the
//! first definition that it finds. It settles ours when it loads this library, which must therefore
//! come with the first Fortran code. libmpi may have been loaded long before, as by Python.

use crate::arguments::Argument;
use crate::constants::MPI_BUFFER_AUTOMATIC;
use std::ffi::c_int;
use std::ptr::without_provenance_mut;

unsafe extern "C" {
    static MPI_UNWEIGHTED: Argument;
    static MPI_WEIGHTS_EMPTY: Argument;
    static mut MPI_F_STATUS_IGNORE: Argument;
    static mut MPI_F_STATUSES_IGNORE: Argument;
}

/// Defines a common block under the names that compilers give it, and a function for their addresses.
macro_rules! common_block {
    ($name:ident, $upper:literal, $type:ty) => {
        #[allow(dead_code, reason = "only spawning would read MPIPRIVC")]
        fn $name() -> [*mut c_int; 3] {
            #[unsafe(export_name = concat!(stringify!($name), "_"))]
            static mut USUAL: $type = [0; _];
            #[unsafe(export_name = stringify!($name))]
            static mut BARE: $type = [0; _];
            #[unsafe(export_name = $upper)]
            static mut UPPER: $type = [0; _];
            [&raw mut USUAL, &raw mut BARE, &raw mut UPPER].map(<*mut _>::cast)
        }
    };
}

// `mpif.h` has what is in each.
common_block!(mpipriv1, "MPIPRIV1", [c_int; 7]);
common_block!(mpipriv2, "MPIPRIV2", [c_int; 6]);
common_block!(mpiprivc, "MPIPRIVC", [u8; 2]);
common_block!(mpifcmb5, "MPIFCMB5", [c_int; 1]);
common_block!(mpifcmb9, "MPIFCMB9", [c_int; 1]);
common_block!(mpifcmba, "MPIFCMBA", [c_int; 1]);

// Places in `MPIPRIV1`.
const BOTTOM: usize = 0;
const IN_PLACE: usize = 1;
const STATUS_IGNORE: usize = 2;

fn is_at(argument: Argument, block: [*mut c_int; 3], place: usize) -> bool {
    (block.iter()).any(|start| start.wrapping_add(place) == argument.cast())
}

/// One of C's special pointers.
fn pointer(number: c_int) -> Argument {
    without_provenance_mut(number as usize)
}

pub fn buffer(argument: Argument) -> Argument {
    match argument {
        it if is_at(it, mpipriv1(), BOTTOM) => pointer(0),
        it if is_at(it, mpipriv1(), IN_PLACE) => pointer(-1),
        it if is_at(it, mpifcmba(), 0) => pointer(MPI_BUFFER_AUTOMATIC),
        it => it,
    }
}

/// Programs mix up `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE`, which are one in C.
pub fn status(argument: Argument) -> Argument {
    let is_ignored = is_at(argument, mpipriv1(), STATUS_IGNORE) || is_at(argument, mpipriv2(), 0);
    if is_ignored { pointer(1) } else { argument }
}

pub fn weights(argument: Argument) -> Argument {
    // SAFETY: libmpi's two are constants.
    let (unweighted, empty) = unsafe { (MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY) };
    match argument {
        it if is_at(it, mpifcmb5(), 0) => unweighted,
        it if is_at(it, mpifcmb9(), 0) => empty,
        it => it,
    }
}

/// Tells C code how to know an ignored status that Fortran hands it.
extern "C" fn at_load() {
    // SAFETY: no Fortran code has run, so C has no reason to read them yet.
    unsafe {
        MPI_F_STATUS_IGNORE = mpipriv1()[0].wrapping_add(STATUS_IGNORE).cast();
        MPI_F_STATUSES_IGNORE = mpipriv2()[0].cast();
    }
}

// SAFETY: the loader calls each entry of this section once, as a C function.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = at_load;
