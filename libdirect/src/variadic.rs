//! `execl` and `dprintf`, which reach their vector forms by ways inside the C library that cannot be
//! interposed. Stable Rust cannot define a variadic function, so each begins with a few
//! instructions that put its arguments in memory.

use libc::{c_char, c_int, c_void};

/// The integer and pointer arguments: those from registers, and right after them those on the stack.
type Words = *const *const c_char;
/// The registers that hold floating-point arguments.
type Floats = [u128; 8];

#[cfg(target_arch = "x86_64")]
#[macro_use]
mod processor {
    use super::{Floats, Words};

    macro_rules! entry {
        ($body:ident) => {
            std::arch::naked_asm!(
                ".cfi_startproc",
                // The return address makes way for the registers, and is kept below them.
                "pop r11; .cfi_def_cfa_offset 0; .cfi_register rip, r11",
                "sub rsp, 192; .cfi_def_cfa_offset 192",
                "mov [rsp + 128], r11; .cfi_offset rip, -64",
                "mov [rsp + 144], rdi; mov [rsp + 152], rsi; mov [rsp + 160], rdx",
                "mov [rsp + 168], rcx; mov [rsp + 176], r8; mov [rsp + 184], r9",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                r"movaps [rsp + 16 * \n], xmm\n",
                ".endr",
                "lea rdi, [rsp + 144]; mov rsi, rsp; call {body}",
                "mov r11, [rsp + 128]; mov [rsp + 184], r11",
                "add rsp, 184; .cfi_def_cfa_offset 8; .cfi_offset rip, -8",
                "ret",
                ".cfi_endproc",
                body = sym $body,
            )
        };
    }

    /// Calls `work` with a `va_list` of the arguments after the `fixed` ones, as the System V ABI
    /// lays it out in section 3.5.7.
    pub unsafe fn with_list<T>(
        (words, floats): (Words, &Floats),
        fixed: u32,
        work: impl FnOnce(*mut libc::c_void) -> T,
    ) -> T {
        #[repr(C)]
        struct Registers([usize; 6], Floats);
        #[repr(C)]
        struct List<'a>(u32, u32, Words, &'a Registers);
        // SAFETY: the first six words are the saved registers.
        let (registers, stack) = unsafe { (Registers(*words.cast(), *floats), words.add(6)) };
        work(std::ptr::from_mut(&mut List(8 * fixed, 48, stack, &registers)).cast())
    }
}

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod processor {
    use super::{Floats, Words};

    macro_rules! entry {
        ($body:ident) => {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, -208]!",
                ".cfi_def_cfa_offset 208; .cfi_offset x29, -208; .cfi_offset x30, -200",
                "stp q0, q1, [sp, 16]; stp q2, q3, [sp, 48]",
                "stp q4, q5, [sp, 80]; stp q6, q7, [sp, 112]",
                "stp x0, x1, [sp, 144]; stp x2, x3, [sp, 160]",
                "stp x4, x5, [sp, 176]; stp x6, x7, [sp, 192]",
                "add x0, sp, 144; add x1, sp, 16; bl {body}",
                "ldp x29, x30, [sp], 208",
                ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
                "ret",
                ".cfi_endproc",
                body = sym $body,
            )
        };
    }

    /// Calls `work` with a `va_list` of the arguments after the `fixed` ones, as AAPCS64 lays it out:
    /// the stack, the end of each kind of registers, and how far before each end the next one is.
    pub unsafe fn with_list<T>(
        (words, floats): (Words, &Floats),
        fixed: u32,
        work: impl FnOnce(*mut libc::c_void) -> T,
    ) -> T {
        #[repr(C)]
        struct List(Words, Words, *const u128, i32, i32);
        let (stack, floats) = (words.wrapping_add(8), floats.as_ptr_range().end);
        let mut list = List(stack, stack, floats, 8 * fixed as i32 - 64, -128);
        work(std::ptr::from_mut(&mut list).cast())
    }
}

unsafe extern "C-unwind" {
    /// It leads to our own.
    fn __vdprintf_chk(
        descriptor: c_int,
        flag: c_int,
        format: *const c_char,
        list: *mut c_void,
    ) -> c_int;
}

/// Exports functions whose answer has the arguments as `words` and `floats`.
macro_rules! variadic {
    ($($name:ident($words:ident, $floats:pat_param) => $answer:expr;)*) => {
        $(const _: () = {
            unsafe extern "C-unwind" fn body($words: Words, $floats: &Floats) -> c_int {
                // SAFETY: the caller promises of the arguments what the C library asks.
                unsafe { $answer }
            }

            // SAFETY: it has the C library's name, and keeps to the calling convention.
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C-unwind" fn $name() -> c_int {
                entry!(body)
            }
        };)*
    };
}

variadic! {
    execl(words, _) => libc::execv(*words, words.add(1));
    execlp(words, _) => libc::execvp(*words, words.add(1));
    execle(words, _) => {
        let mut end = words.add(1);
        while !(*end).is_null() {
            end = end.add(1);
        }
        libc::execve(*words, words.add(1), (*end.add(1)).cast())
    };
    dprintf(words, floats) => processor::with_list((words, floats), 2, |list| {
        __vdprintf_chk(*words as c_int, 0, *words.add(1), list)
    });
    __dprintf_chk(words, floats) => processor::with_list((words, floats), 3, |list| {
        __vdprintf_chk(*words as c_int, *words.add(1) as c_int, *words.add(2), list)
    });
}
