//! Changes the environment while the program's threads may be reading it.
//!
//! `setenv` frees the list that a reader may be walking. Here a new list replaces the old one in
//! one store, and neither is ever freed.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ptr::null;
use std::sync::atomic::{AtomicPtr, Ordering};

type Entry = *const c_char;

unsafe extern "C" {
    safe static environ: AtomicPtr<Entry>;
}

fn change(edit: impl FnOnce(&mut Vec<Entry>)) {
    let (old, mut new) = (environ.load(Ordering::Acquire), Vec::new());
    // SAFETY: the list ends with a null entry. As for any reader, nobody may call `setenv` meanwhile.
    while let Some(&entry) = unsafe { old.wrapping_add(new.len()).as_ref() }
        && !entry.is_null()
    {
        new.push(entry);
    }
    edit(&mut new);
    new.push(null());
    environ.store(new.leak().as_mut_ptr(), Ordering::Release);
}

/// Adds `NAME=value`, which hides any other value of that name.
pub fn add(entry: &'static CStr) {
    change(|entries| entries.insert(0, entry.as_ptr()));
}

/// Undoes [`add`], if it was given this very string.
pub fn remove(entry: &'static CStr) {
    change(|entries| entries.retain(|&it| it != entry.as_ptr()));
}

#[test]
fn an_entry_hides_the_old_value_until_it_is_removed() {
    let value = || std::env::var("DEVMPI_TEST_ENTRY").ok();
    let (old, new) = (c"DEVMPI_TEST_ENTRY=old", c"DEVMPI_TEST_ENTRY=new");
    let before = Vec::from_iter(std::env::vars_os());
    add(old);
    add(new);
    assert_eq!(value().as_deref(), Some("new"));
    remove(new);
    assert_eq!(value().as_deref(), Some("old"));
    remove(old);
    assert!(std::env::vars_os().eq(before));
}
