//! Writes `mpif.h` and the module `mpi`, by filling in their files in `include`.

use crate::calls::{given, has_base_pointer, is_base_pointer, is_choice, is_narrow};
use crate::model::{Call, Kind, Parameter};

const HEADER: &str = include_str!("../include/mpif.h");
const MODULE: &str = include_str!("../include/mpi.f90");

/// The beginnings of the names of constants that only C has.
const C_ONLY: [&str; 4] = ["MPICH", "MPI_T_", "MPI_F_", "MPI_F08_"];

pub fn header(constants: &[(String, i64)]) -> String {
    let word = std::env::var("CARGO_CFG_TARGET_POINTER_WIDTH").expect("cargo sets it");
    let word = word.parse::<u32>().expect("a number") / 8;
    let declared = Vec::from_iter(HEADER.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let mut text = String::new();
    for (name, value) in constants {
        if declared.contains(&&**name) || C_ONLY.iter().any(|it| name.starts_with(it)) {
            continue;
        }
        let is_predefined_key = matches!(value >> 24, 0x64 | 0x66);
        let value = match name.starts_with("MPI_MAX_") {
            // A string has no null.
            true => value - 1,
            false => value + i64::from(is_predefined_key),
        };
        text += &format!("      INTEGER {name}\n      PARAMETER ({name}={value})\n");
    }
    let header = HEADER.replace("@CONSTANTS@\n", &text);
    header.replace("@ADDRESS_KIND@", &word.to_string())
}

pub fn module(header: &str, calls: &[Call]) -> String {
    let mut interfaces = String::new();
    // The header declares the functions.
    for call in calls.iter().filter(|call| call.result.is_none()) {
        for prefix in ["", "P"] {
            let name = format!("{prefix}{}_{}", call.prefix, call.name);
            let plain = subroutine(call, &name, false);
            interfaces += &match has_base_pointer(call) {
                true => {
                    let with_pointer = subroutine(call, &format!("{name}_cptr"), true);
                    format!("interface {name}\n{plain}{with_pointer}end interface\n")
                }
                false => format!("interface\n{plain}end interface\n"),
            };
        }
    }
    let module = MODULE.replace("@HEADER@\n", header);
    let module = module.replace("@HANDLES@\n", &crate::handles::declarations());
    let module = module.replace("@SIZEOF@\n", &crate::sizeof::interfaces());
    module.replace("@INTERFACES@\n", &interfaces)
}

fn subroutine(call: &Call, name: &str, takes_c_pointer: bool) -> String {
    let (mut names, mut declarations) = (String::new(), String::new());
    for parameter in given(call) {
        let name = &parameter.name;
        names += &format!("{name}, &\n    ");
        declarations += &if takes_c_pointer && is_base_pointer(call, parameter) {
            format!("    type(c_ptr) :: {name}\n")
        } else if is_choice(call, parameter) {
            // For GNU's compiler, Intel's, and LLVM's, NVIDIA's and Cray's.
            format!(
                "    !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n    \
                 !DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n    \
                 !DIR$ IGNORE_TKR {name}\n    \
                 integer :: {name}(*)\n"
            )
        } else {
            let (kind, shape) = (fortran_type(call, parameter), shape(parameter));
            format!("    {kind} :: {name}{shape}\n")
        };
    }
    format!(
        "  subroutine {name}({names}ierror)\n    import\n{declarations}    \
         integer :: ierror\n  end subroutine\n"
    )
}

fn fortran_type(call: &Call, parameter: &Parameter) -> &'static str {
    match parameter.kind {
        Kind::Bool => "logical",
        Kind::Text => "character(len=*)",
        Kind::Function(_) => "external",
        _ if is_narrow(call) => "integer",
        Kind::Span | Kind::Aint | Kind::Pointer | Kind::Attribute => "integer(MPI_ADDRESS_KIND)",
        Kind::Offset => "integer(MPI_OFFSET_KIND)",
        Kind::Large => "integer(MPI_COUNT_KIND)",
        _ => "integer",
    }
}

fn shape(parameter: &Parameter) -> &'static str {
    match (&parameter.kind, parameter.is_array()) {
        (Kind::Status, false) => "(MPI_STATUS_SIZE)",
        (Kind::Status, true) => "(MPI_STATUS_SIZE, *)",
        (Kind::Range, _) => "(3, *)",
        (_, true) => "(*)",
        (_, false) => "",
    }
}
