//! Puts the library beside libmpi's names, in the directory `mpi`.

mod lay_out;

fn main() -> std::io::Result<()> {
    // The first fork handlers to be registered are the nearest to the fork. Other libraries' must
    // find the heap unlocked, and in the child must find the snapshot in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    lay_out::lay_out(&[], &[("libdevmpi_heap.so", "../deps/libdevmpi_heap.so")])
}
