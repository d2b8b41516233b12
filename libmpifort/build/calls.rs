//! Where Fortran's calls differ from C's, beyond what the kinds of their parameters say.

use crate::model::{Call, Direction, Kind, Parameter};

/// C's have `argc` and `argv` too.
const WITH_COMMAND_LINE: [&str; 3] = ["Init", "Init_thread", "Info_create_env"];

/// The calls of MPI-1 that have a plain `INTEGER` where C has an address.
const NARROW: [&str; 10] = [
    "Address",
    "Attr_get",
    "Attr_put",
    "Keyval_create",
    "Type_extent",
    "Type_hindexed",
    "Type_hvector",
    "Type_lb",
    "Type_struct",
    "Type_ub",
];

/// Whether Fortran has the call. An unsupported one is there to say so.
pub fn is_in_fortran(call: &Call) -> bool {
    let name = call.name.as_str();
    let is_for_c = ["_c", "2c", "2f", "2f08"]
        .iter()
        .any(|it| name.ends_with(it));
    (!call.is_c_only || call.is_unsupported || WITH_COMMAND_LINE.contains(&name))
        && !(is_for_c || name.starts_with("T_") || name == "Pcontrol")
}

pub fn is_narrow(call: &Call) -> bool {
    NARROW.contains(&&*call.name)
}

/// Whether a Fortran program leaves it out.
pub fn is_command_line(call: &Call, parameter: &Parameter) -> bool {
    WITH_COMMAND_LINE.contains(&&*call.name) && matches!(&*parameter.name, "argc" | "argv")
}

/// The parameters that a Fortran program gives, before `IERROR`.
pub fn given(call: &Call) -> impl Iterator<Item = &Parameter> {
    (call.parameters.iter()).filter(|it| !is_command_line(call, it))
}

pub fn callbacks(call: &Call) -> impl Iterator<Item = &Parameter> {
    (call.parameters.iter()).filter(|it| matches!(it.kind, Kind::Function(_)))
}

pub fn is_extra_state(parameter: &Parameter) -> bool {
    parameter.name == "extra_state"
}

/// A call that has one has a second name, which ends in `_cptr` and takes a `TYPE(C_PTR)`.
pub fn is_base_pointer(call: &Call, parameter: &Parameter) -> bool {
    (parameter.kind == Kind::Pointer && parameter.direction == Direction::Out)
        && !call.name.contains("detach")
}

pub fn has_base_pointer(call: &Call) -> bool {
    call.parameters.iter().any(|it| is_base_pointer(call, it))
}

/// Whether a Fortran program may pass a variable of any type.
pub fn is_choice(call: &Call, parameter: &Parameter) -> bool {
    match parameter.kind {
        Kind::Choice | Kind::C(_) => true,
        Kind::Pointer => !is_extra_state(parameter) && !is_base_pointer(call, parameter),
        _ => false,
    }
}
