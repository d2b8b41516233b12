//! The subroutines that have no row in the table: the standard's own callbacks, and two more.

use crate::arguments::{Argument, get, set};
use crate::constants::MPI_SUCCESS;
use std::ffi::c_int;

/// Exports the three callbacks for one kind of attribute.
macro_rules! attribute_callbacks {
    ($lower:literal, $upper:literal, $integer:ty) => {
        export!(concat!($lower, "dup_fn"), concat!($upper, "DUP_FN"), (
            _owner: Argument, _key: Argument, _extra_state: Argument,
            value: Argument, copy: Argument, flag: Argument, ierror: Argument,
        ) {
            set(copy, get::<$integer>(value));
            set::<c_int>(flag, 1);
            set(ierror, MPI_SUCCESS);
        });
        export!(concat!($lower, "null_copy_fn"), concat!($upper, "NULL_COPY_FN"), (
            _owner: Argument, _key: Argument, _extra_state: Argument,
            _value: Argument, _copy: Argument, flag: Argument, ierror: Argument,
        ) {
            set::<c_int>(flag, 0);
            set(ierror, MPI_SUCCESS);
        });
        export!(concat!($lower, "null_delete_fn"), concat!($upper, "NULL_DELETE_FN"), (
            _owner: Argument, _key: Argument, _value: Argument, _extra_state: Argument,
            ierror: Argument,
        ) {
            set(ierror, MPI_SUCCESS);
        });
    };
}

attribute_callbacks!("mpi_", "MPI_", c_int);
attribute_callbacks!("mpi_comm_", "MPI_COMM_", isize);
attribute_callbacks!("mpi_type_", "MPI_TYPE_", isize);
attribute_callbacks!("mpi_win_", "MPI_WIN_", isize);

export!("mpi_conversion_fn_null", "MPI_CONVERSION_FN_NULL", () {});

unsafe extern "C" {
    fn MPI_Pcontrol(level: c_int, ...) -> c_int;
    fn PMPI_Pcontrol(level: c_int, ...) -> c_int;
    // Ours, at the addresses that the program sees.
    fn MPI_CONVERSION_FN_NULL();
    fn mpi_conversion_fn_null();
    fn mpi_conversion_fn_null_();
    fn mpi_conversion_fn_null__();
}

pub fn is_null_conversion(subroutine: Argument) -> bool {
    let ours = [
        MPI_CONVERSION_FN_NULL as Argument,
        mpi_conversion_fn_null as Argument,
        mpi_conversion_fn_null_ as Argument,
        mpi_conversion_fn_null__ as Argument,
    ];
    ours.contains(&subroutine)
}

export!("mpi_pcontrol", "MPI_PCONTROL", (level: Argument) { MPI_Pcontrol(get(level)); });
export!("pmpi_pcontrol", "PMPI_PCONTROL", (level: Argument) { PMPI_Pcontrol(get(level)); });

// It works by being a call that the compiler cannot see into.
export!("mpi_f_sync_reg", "MPI_F_SYNC_REG", (_buffer: Argument) {});
export!("pmpi_f_sync_reg", "PMPI_F_SYNC_REG", (_buffer: Argument) {});
