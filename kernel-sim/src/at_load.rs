//! Registers the fork handlers as the program or library is loaded.
//!
//! On first use would be too late: another thread may fork just then, and its child would inherit
//! a lock that nobody releases.
#![allow(unsafe_code)]

// SAFETY: the loader calls each entry of this section once, as a C function.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = register_for_forks;

extern "C" fn register_for_forks() {
    // The heap's holder makes and drops descriptors, so their lock comes first.
    crate::descriptor::register_for_forks();
    crate::memory::register_for_forks();
}
