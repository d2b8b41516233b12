//! Puts the library in the directory `mpi` beside the programs, where `devmpi` looks for it.

mod lay_out;

fn main() -> std::io::Result<()> {
    let link = ("libdevmpi_direct.so", "../deps/libdevmpi_direct.so");
    lay_out::lay_out(&[], &[link])
}
