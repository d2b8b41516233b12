//! The program's functions, under their C names without the prefix.
#![allow(
    non_camel_case_types,
    dead_code,
    reason = "the table of calls names them"
)]

use super::{Aint, FileHandle, Handle, Int, Status};
use mpi_core::Address;

/// The standard promises it no further arguments.
pub type Comm_errhandler_function = extern "C" fn(&mut Handle, &mut Int, ...);
pub type Win_errhandler_function = Comm_errhandler_function;
pub type Session_errhandler_function = Comm_errhandler_function;
pub type Handler_function = Comm_errhandler_function;
pub type File_errhandler_function = extern "C" fn(&mut FileHandle, &mut Int, ...);

pub type Copy_function =
    extern "C" fn(Handle, Int, Address, Address, &mut Address, &mut Int) -> Int;
pub type Comm_copy_attr_function = Copy_function;
pub type Type_copy_attr_function = Copy_function;
pub type Win_copy_attr_function = Copy_function;
pub type Delete_function = extern "C" fn(Handle, Int, Address, Address) -> Int;
pub type Comm_delete_attr_function = Delete_function;
pub type Type_delete_attr_function = Delete_function;
pub type Win_delete_attr_function = Delete_function;

pub type User_function = extern "C" fn(Address, Address, &mut Int, &mut Handle);
pub type User_function_c = extern "C" fn(Address, Address, &mut i64, &mut Handle);

pub type Grequest_query_function = extern "C" fn(Address, &mut Status) -> Int;
pub type Grequest_free_function = extern "C" fn(Address) -> Int;
pub type Grequest_cancel_function = extern "C" fn(Address, Int) -> Int;

pub type Datarep_conversion_function<Count = Int> =
    extern "C" fn(Address, Handle, Count, Address, i64, Address) -> Int;
pub type Datarep_conversion_function_c = Datarep_conversion_function<i64>;
pub type Datarep_extent_function = extern "C" fn(Handle, &mut Aint, Address) -> Int;
