//! Starting and ending, queries about the library, time and memory.

use super::*;
use crate::collective::Team;
use crate::datatype::Data;
use crate::ffi::install;
use crate::library::Library;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

fn initialize(level: Int) -> Result<Int> {
    ensure!(
        !INITIALIZED.load(SeqCst),
        ERR_OTHER,
        "MPI was initialized before"
    );
    let level = level.clamp(THREAD_SINGLE, THREAD_MULTIPLE);
    install(Some(Library::start(level)?));
    INITIALIZED.store(true, SeqCst);
    Ok(level)
}

#[cold]
fn asks_for_alignment(mpi: Mpi, info: Handle) -> Result<bool> {
    let hints = mpi.infos.get(info)?;
    Ok((hints.borrow()).contains_key(&b"mpi_minimum_memory_alignment"[..]))
}

calls_at_any_time! {
    fn Init(_argc: Address, _argv: Address) {
        initialize(THREAD_SINGLE).map(drop)
    }

    fn Init_thread(_argc: Address, _argv: Address, required: Int, provided: Out<Int>) {
        provided.fill(|| initialize(required))
    }

    fn Initialized(flag: Out<Int>) {
        flag.set(INITIALIZED.load(SeqCst).into())
    }

    fn Finalized(flag: Out<Int>) {
        flag.set(FINALIZED.load(SeqCst).into())
    }

    fn Get_version(version: Out<Int>, subversion: Out<Int>) {
        version.set(VERSION)?;
        subversion.set(SUBVERSION)
    }

    fn Get_library_version(version: Array<u8>[MAX_LIBRARY_VERSION_STRING], len: Out<Int>) {
        let text = concat!("devmpi ", env!("CARGO_PKG_VERSION"));
        len.set(version.write_text(text)?)
    }

    fn Get_processor_name(name: Array<u8>[MAX_PROCESSOR_NAME], len: Out<Int>) {
        let host = nix::unistd::gethostname();
        let host = host.map_err(|error| error!(ERR_OTHER, "the host has no name: {error}"))?;
        len.set(name.write_text(host.as_encoded_bytes())?)
    }

    fn Get_address(location: Address, address: Out<Aint>) {
        address.set(location.number())
    }

    // It is for profilers to replace.
    fn Pcontrol(_level: Int) {
        Ok(())
    }
}

calls! {
    fn Finalize(mpi) {
        for comm in [COMM_SELF, COMM_WORLD] {
            mpi.comms.get(comm)?.attributes.clear(mpi, comm)?;
        }
        // Buffered and freed sends go on until every rank has received what it wants.
        let team = Team::new(mpi, mpi.world());
        let have_freed = team.complete(team.share(u8::from(mpi.has_freed_a_receive.get())))?;
        if have_freed.contains(&1) {
            // Nobody has waited for its message, which may still be with the sender.
            let mut bytes = vec![0; team.size];
            let tokens = Data::of(&mut bytes);
            let token = |rank: usize| tokens.part(rank..rank + 1);
            team.complete(team.alltoall_scattered(|_| token(team.rank), token))?;
        }
        install(None);
        mpi.stop();
        FINALIZED.store(true, SeqCst);
        Ok(())
    }

    fn Abort(mpi, _comm: Handle, status: Int) {
        mpi.abort(&format!("MPI_Abort was called with status {status}"), status)
    }

    fn Query_thread(mpi, provided: Out<Int>) {
        provided.set(mpi.thread_level)
    }

    fn Is_thread_main(mpi, flag: Out<Int>) {
        flag.set((std::thread::current().id() == mpi.main_thread).into())
    }
}

// These have nothing to do with receives, and should cost little more than `malloc`.
deferring_calls! {
    fn Alloc_mem(mpi, size: Aint, info: Handle, base: Out<Address>) {
        ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
        let is_aligned = info != INFO_NULL && asks_for_alignment(mpi, info)?;
        base.fill(#[inline(always)] || {
            let block = mpi.allocations.borrow_mut().allocate(size as usize, is_aligned);
            block.ok_or_else(|| error!(ERR_NO_MEM, "cannot allocate {size} bytes"))
        })
    }

    fn Free_mem(mpi, base: Address) {
        let is_ours = mpi.allocations.borrow_mut().free(base);
        ensure!(is_ours || base == Address::NULL, ERR_BASE, "the memory is not from MPI_Alloc_mem");
        Ok(())
    }
}

export!(Wtime() -> f64 { kernel_sim::clock::now() as f64 * 1e-9 });
export!(Wtick() -> f64 { 1e-9 });
export!(Aint_add(base: Aint, offset: Aint) -> Aint { base.wrapping_add(offset) });
export!(Aint_diff(address: Aint, base: Aint) -> Aint { address.wrapping_sub(base) });
