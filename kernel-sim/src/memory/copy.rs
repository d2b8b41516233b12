//! The copy that every message goes through.
#![allow(unsafe_code)]

use std::ffi::c_void;

/// Copies bytes that may overlap, or that others may touch meanwhile.
///
/// A call to the C library, which picks its routine at run time, costs as much as the rest of a
/// short message's path. So short copies are a few moves that may overlap.
///
/// The compiler cannot see into these moves. To it they may as well be relaxed atomic accesses to
/// single bytes, so a race with them is defined. Volatile moves would go through the stack.
///
/// # Safety
/// `from` is readable and `into` is writable for `len` bytes.
#[inline(always)]
pub(super) unsafe fn copy_racy(into: *mut u8, from: *const u8, len: usize) {
    /// Loads each register from its offset, and then stores it there.
    #[cfg(target_arch = "x86_64")]
    macro_rules! moves {
        ($mov:literal, $class:ident, $($name:ident $width:literal $at:literal),*) => {
            // SAFETY: the offsets are within `len`, which chose them.
            return unsafe {
                std::arch::asm!(
                    $(concat!($mov, " {", stringify!($name), $width, "}, [{from}", $at, "]"),)*
                    $(concat!($mov, " [{into}", $at, "], {", stringify!($name), $width, "}"),)*
                    $($name = out($class) _,)*
                    into = in(reg) into, from = in(reg) from, len = in(reg) len,
                    options(nostack, preserves_flags),
                )
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    match len {
        8..=16 => moves!("mov", reg, a "" "", b "" "+{len}-8"),
        17..=32 => moves!("movups", xmm_reg, a "" "", b "" "+{len}-16"),
        33..=64 => {
            moves!("movups", xmm_reg, a "" "", b "" "+16", c "" "+{len}-32", d "" "+{len}-16")
        }
        4..=7 => moves!("mov", reg, a ":e" "", b ":e" "+{len}-4"),
        2..=3 => moves!("mov", reg, a ":x" "", b ":x" "+{len}-2"),
        1 => moves!("mov", reg, a ":l" "+{len}-1"),
        _ => {}
    }
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    static MEMMOVE: Memmove = libc::memmove;
    if len > 0 {
        // SAFETY: the caller's promise. The volatile read hides which function this is.
        unsafe { (&raw const MEMMOVE).read_volatile()(into.cast(), from.cast(), len) };
    }
}

#[test]
fn every_length_is_copied_exactly() {
    let from: Vec<u8> = (1..=200).collect();
    for len in 0..from.len() {
        let mut into = vec![0; from.len()];
        super::Sink::from(&mut into[..len]).copy_from(&from[..len]);
        assert_eq!(into[..len], from[..len]);
        assert!(into[len..].iter().all(|&byte| byte == 0));
    }
}
