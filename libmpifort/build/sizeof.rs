//! `MPI_SIZEOF`: a generic name with one subroutine for each type.

/// A type, its size, and what MPICH 5 and MPICH 4 call it.
const TYPES: [(&str, u8, &[&str]); 10] = [
    ("character(len=*)", 1, &["ch1", "ch"]),
    ("logical", 4, &["l4", "l"]),
    ("integer(1)", 1, &["i1"]),
    ("integer(2)", 2, &["i2"]),
    ("integer(4)", 4, &["i4", "i"]),
    ("integer(8)", 8, &["i8"]),
    ("real(4)", 4, &["r4", "r"]),
    ("real(8)", 8, &["r8", "d"]),
    ("complex(4)", 8, &["cx8", "cx"]),
    ("complex(8)", 16, &["cx16"]),
];

pub fn interfaces() -> String {
    let interface = |(kind, _, names): (&str, u8, &[&str])| {
        format!(
            "  subroutine mpi_sizeof_{}(x, size, ierror)\n    {kind} :: x(..)\n    \
             integer :: size, ierror\n  end subroutine\n",
            names[0]
        )
    };
    TYPES.map(interface).concat()
}

/// For our module, and for programs that gfortran built with MPICH's, which has procedures for a
/// scalar and for a vector.
pub fn entry_points() -> String {
    let mut text = String::new();
    for (_, size, names) in TYPES {
        let function = format!(
            "(_: Argument, size: Argument, ierror: Argument) -> () \
             {{ set::<c_int>(size, {size}); set(ierror, MPI_SUCCESS) }}"
        );
        let lower = format!("mpi_sizeof_{}", names[0]);
        text += &format!(
            "export!({lower:?}, {:?}, {function});\n",
            lower.to_uppercase()
        );
        for name in names
            .iter()
            .flat_map(|name| [name.to_string(), format!("{name}v")])
        {
            text +=
                &format!("export!(only \"__mpi_sizeofs_MOD_mpi_sizeof_{name}\", {function});\n");
        }
    }
    text
}
