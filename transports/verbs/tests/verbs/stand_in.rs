//! The counters of the stand-in libibverbs, in `tests/system/stand-in`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

type Find = unsafe extern "C" fn(c_int, *const c_char) -> *mut u64;

pub fn is_in_use() -> bool {
    std::env::var_os("STAND_IN").is_some()
}

fn counter(card: usize, name: &str) -> Option<&'static AtomicU64> {
    // SAFETY: the stand-in has this function, and is never unloaded.
    static FIND: LazyLock<Find> = LazyLock::new(|| unsafe {
        let library = libloading::Library::new("libibverbs.so.1").unwrap();
        *library.get(b"stand_in_counter").unwrap()
    });
    // SAFETY: a counter lasts as long as the process.
    unsafe {
        FIND(card as c_int, CString::new(name).unwrap().as_ptr())
            .cast::<AtomicU64>()
            .as_ref()
    }
}

/// This counter of each card.
pub fn each(name: &str) -> Vec<u64> {
    let counters = (0..).map_while(|card| counter(card, name));
    counters.map(|it| it.load(SeqCst)).collect()
}

pub fn total(name: &str) -> u64 {
    each(name).into_iter().reduce(|sum, it| sum + it).unwrap()
}

/// Pauses or cuts a card, until the result is dropped.
pub fn switch_on(card: usize, name: &str) -> impl Drop + use<> {
    struct Switch(&'static AtomicU64);

    impl Drop for Switch {
        fn drop(&mut self) {
            self.0.store(0, SeqCst);
        }
    }

    let switch = Switch(counter(card, name).unwrap());
    switch.0.store(1, SeqCst);
    switch
}
