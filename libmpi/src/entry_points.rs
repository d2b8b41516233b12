//! The C entry points, as the build generates them from the table of calls.
//!
//! Each makes safe types of its pointers. That is sound because its row has the standard's
//! parameters and lengths, and the standard binds the caller.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, reason = "see above")]
#![allow(unused, clippy::all, reason = "one pattern serves every call")]

use crate::calls::prelude::*;
use crate::calls::*;
use crate::{entry, ffi, info};

include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
