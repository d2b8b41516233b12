//! The tool interface. The library has no variables, categories or events to show in it.

use super::prelude::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// How many times it was initialized and not yet finalized.
static USERS: AtomicU32 = AtomicU32::new(0);

/// Gives `code`, if the interface is initialized.
pub fn answer(code: Int) -> Int {
    match USERS.load(SeqCst) {
        0 => T_ERR_NOT_INITIALIZED,
        _ => code,
    }
}

fn give<T: Copy>(out: Option<Out<T>>, value: T) -> Int {
    let code = answer(out.map_or(T_ERR_INVALID, |_| SUCCESS));
    if let Some(out) = out.filter(|_| code == SUCCESS) {
        out.cell().set(value);
    }
    code
}

pub fn t_init_thread(required: Int, provided: Option<Out<Int>>) -> Int {
    USERS.fetch_add(1, SeqCst);
    give(provided, required.clamp(THREAD_SINGLE, THREAD_MULTIPLE));
    SUCCESS
}

pub fn t_finalize() -> Int {
    let left = USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
    left.map_or(T_ERR_NOT_INITIALIZED, |_| SUCCESS)
}

pub fn zero(count: Option<Out<Int>>) -> Int {
    give(count, 0)
}

/// Sessions hold nothing, so they all have one handle.
fn session() -> Address {
    Address::of(&USERS)
}

pub fn t_pvar_session_create(out: Option<Out<Address>>) -> Int {
    give(out, session())
}

pub fn t_pvar_session_free(out: Option<Out<Address>>) -> Int {
    match out.is_some_and(|it| it.get() != session()) {
        true => answer(T_ERR_INVALID_SESSION),
        false => give(out, Address::NULL),
    }
}

/// Starts, stops or resets the variables of a session. Only all of them can be named.
pub fn with_all(of: Address, handle: Address) -> Int {
    answer(
        match handle == Address::of(symbols::MPI_T_PVAR_ALL_HANDLES) {
            _ if of != session() => T_ERR_INVALID_SESSION,
            true => SUCCESS,
            false => T_ERR_INVALID_HANDLE,
        },
    )
}
