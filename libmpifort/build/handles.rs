//! The derived types for handles, which the module `mpi` must have too, and their `==` and `/=`.

const TYPES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// Each operator in Fortran and in Rust, and how the names of its functions end.
const OPERATORS: [[&str; 3]; 2] = [["==", "==", "eq"], ["/=", "!=", "neq"]];

pub fn declarations() -> String {
    let mut text = String::new();
    for name in TYPES {
        text += &format!("type, bind(c) :: MPI_{name}\n  integer(c_int) :: MPI_VAL\nend type\n");
        for [operator, _, ending] in OPERATORS {
            let function = format!("devmpi_{name}{ending}");
            text += &format!(
                "interface operator({operator})\n  elemental logical function {function}(a, b)\n    \
                 import\n    type(MPI_{name}), intent(in) :: a, b\n  end function\nend interface\n\
                 private :: {function}\n"
            );
        }
    }
    text
}

/// For our module, and for programs that gfortran built with MPICH's.
pub fn entry_points() -> String {
    let mut text = String::new();
    for name in TYPES.map(str::to_lowercase) {
        for [_, operator, ending] in OPERATORS {
            let function = format!(
                "(a: Argument, b: Argument) -> c_int {{ (get::<c_int>(a) {operator} get(b)).into() }}"
            );
            let lower = format!("devmpi_{name}{ending}");
            text += &format!(
                "export!({lower:?}, {:?}, {function});\n\
                 export!(only \"__mpi_constants_MOD_{name}{ending}\", {function});\n",
                lower.to_uppercase()
            );
        }
    }
    text
}
