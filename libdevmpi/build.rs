//! Puts the library's names, its header and its pkg-config file in the directory `mpi` beside the programs.

mod lay_out;

const SONAME: &str = "libdevmpi.so.0";

fn main() -> std::io::Result<()> {
    // Its threads and its exit handler would outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-z,nodelete");
    let files = [
        ("libdevmpi.pc", include_str!("libdevmpi.pc")),
        ("devmpi.h", include_str!("devmpi.h")),
    ];
    let links = [
        (SONAME, "../deps/libdevmpi.so"),
        ("libdevmpi.so", SONAME),
        ("libdevmpi.a", "../deps/libdevmpi.a"),
    ];
    lay_out::lay_out(&files, &links)
}
