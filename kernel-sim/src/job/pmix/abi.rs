//! The part of `pmix_common.h` that we use. It is the same from version 3 to version 6.
#![allow(non_camel_case_types)]

use std::ffi::{CStr, c_int};

pub const PMIX_MAX_NSLEN: usize = 255;
pub const PMIX_MAX_KEYLEN: usize = 511;

pub const PMIX_SUCCESS: c_int = 0;
pub const PMIX_ERR_NOT_FOUND: c_int = -46;

pub const PMIX_RANK_UNDEF: u32 = u32::MAX;
pub const PMIX_RANK_WILDCARD: u32 = u32::MAX - 1;

pub const PMIX_GLOBAL: u8 = 3;

pub const PMIX_BOOL: u16 = 1;
pub const PMIX_INT: u16 = 6;
pub const PMIX_UINT32: u16 = 14;
pub const PMIX_BYTE_OBJECT: u16 = 27;

pub const PMIX_COLLECT_DATA: &CStr = c"pmix.collect";
pub const PMIX_IMMEDIATE: &CStr = c"pmix.immediate";
pub const PMIX_TIMEOUT: &CStr = c"pmix.timeout";
pub const PMIX_JOB_SIZE: &CStr = c"pmix.job.size";
pub const PMIX_NODEID: &CStr = c"pmix.nodeid";

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_proc_t {
    pub nspace: [u8; PMIX_MAX_NSLEN + 1],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_byte_object_t {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub integer: c_int,
    pub uint32: u32,
    pub bo: pmix_byte_object_t,
    /// The largest member, and the one with the strictest alignment.
    _envar: [usize; 3],
    _uint64: u64,
}

#[repr(C)]
pub struct pmix_value_t {
    pub r#type: u16,
    pub data: Data,
}

#[repr(C)]
pub struct pmix_info_t {
    pub key: [u8; PMIX_MAX_KEYLEN + 1],
    pub flags: u32,
    pub value: pmix_value_t,
}
