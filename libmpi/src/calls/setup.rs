//! Starting and ending, queries about the library, time and memory.

use super::prelude::*;
use crate::lifetime::{FINALIZED, INITIALIZED, close_world, open_world};
use std::sync::atomic::Ordering::SeqCst;

pub fn init(_argc: Address, _argv: Address) -> Result {
    open_world(THREAD_SINGLE).map(drop)
}

pub fn init_thread(_argc: Address, _argv: Address, required: Int, provided: Out<Int>) -> Result {
    provided.set(open_world(required.clamp(THREAD_SINGLE, THREAD_MULTIPLE))?)
}

pub fn finalize(mpi: Mpi) -> Result {
    close_world(mpi, || {
        for comm in [COMM_SELF, COMM_WORLD] {
            mpi.comms.get(comm)?.face().attributes.clear(mpi, comm)?;
        }
        mpi.world().quiesce(mpi)
    })
}

pub fn initialized(flag: Out<Int>) -> Result {
    flag.set(INITIALIZED.load(SeqCst))
}

pub fn finalized(flag: Out<Int>) -> Result {
    flag.set(FINALIZED.load(SeqCst))
}

pub fn abort(mpi: Mpi, _comm: Handle, status: Int) -> Result {
    mpi.abort(
        &format!("MPI_Abort was called with status {status}"),
        status,
    )
}

pub fn query_thread(mpi: Mpi, provided: Out<Int>) -> Result {
    provided.set(mpi.thread_level)
}

pub fn is_thread_main(mpi: Mpi, flag: Out<Int>) -> Result {
    flag.set(std::thread::current().id() == mpi.main_thread.get())
}

pub fn get_version(version: Out<Int>, subversion: Out<Int>) -> Result {
    version.set(VERSION)?;
    subversion.set(SUBVERSION)
}

pub fn get_library_version(version: TextOut, len: Out<Int>) -> Result {
    len.set(version.write(concat!("devmpi ", env!("CARGO_PKG_VERSION")))?)
}

pub fn get_processor_name(name: TextOut, len: Out<Int>) -> Result {
    let host = nix::unistd::gethostname();
    let host = host.map_err(|error| error!(Other, "the host has no name: {error}"))?;
    len.set(name.write(host.as_encoded_bytes())?)
}

/// The library knows of no hardware resource smaller than a node.
pub fn get_hw_resource_info(resources: Out<Handle>) -> Result {
    resources.set(info::add(Hints::default()))
}

/// This is how MPI 5 has a library say that it lacks the standard binary interface.
pub fn abi_get_version(major: Out<Int>, minor: Out<Int>) -> Result {
    major.set(-1)?;
    minor.set(-1)
}

pub fn abi_get_info(out: Out<Handle>) -> Result {
    let sizes = [
        ("aint", size_of::<crate::ffi::Aint>()),
        ("count", size_of::<i64>()),
        ("offset", size_of::<i64>()),
    ];
    let hints = sizes.map(|(name, size)| (format!("mpi_{name}_size"), size.to_string()));
    out.set(info::add(Hints::from_iter(hints)))
}

/// Null says that nobody has described a Fortran compiler to the library.
pub fn abi_get_fortran_info(out: Out<Handle>) -> Result {
    out.set(INFO_NULL)
}

pub fn wtime() -> f64 {
    kernel_sim::clock::now() as f64 * 1e-9
}

pub fn wtick() -> f64 {
    1e-9
}

/// It is for profilers to replace.
pub fn pcontrol(_level: Int) -> Result {
    Ok(())
}

#[cold]
fn alignment_in(info: Handle) -> Result<usize> {
    info::with(info, |it| it.alignment().map_or(1, Into::into))
}

/// It should cost little more than `malloc`.
#[inline(always)]
pub fn alloc_mem(mpi: Mpi, size: i64, info: Handle, base: Out<Address>) -> Result {
    ensure!(size >= 0, Arg, "the size {size} is negative");
    let alignment = if info == INFO_NULL {
        1
    } else {
        alignment_in(info)?
    };
    let block = (mpi.allocations.borrow_mut()).allocate(size as usize, alignment);
    base.set(block.ok_or_else(|| error!(NoMem, "cannot allocate {size} bytes"))?)
}

#[inline(always)]
pub fn free_mem(mpi: Mpi, base: Address) -> Result {
    let is_ours = mpi.allocations.borrow_mut().free(base);
    ensure!(
        is_ours || base == Address::NULL,
        Base,
        "the memory is not from MPI_Alloc_mem"
    );
    Ok(())
}

pub fn get_address(location: Choice, address: CountOut) -> Result {
    address.set(location.address().number())
}

pub fn aint_add(base: i64, offset: i64) -> i64 {
    base.wrapping_add(offset)
}

pub fn aint_diff(address: i64, base: i64) -> i64 {
    address.wrapping_sub(base)
}
