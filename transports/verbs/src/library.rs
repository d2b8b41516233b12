//! libibverbs, loaded on first use, so that the same binary runs on nodes without it.
#![allow(unsafe_code)]

use super::abi::*;
use super::{Error, Result};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use std::ffi::{c_char, c_int};
use std::ptr::NonNull;
use std::sync::LazyLock;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// From rdma-core 35.
            pub ibv_is_fork_initialized: Option<unsafe extern "C" fn() -> u32>,
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers ask nothing of us, the signatures are those of
            // `verbs.h`, and the library stays loaded beside the pointers.
            unsafe {
                let loaded = libloading::Library::new("libibverbs.so.1")?;
                Ok(Library {
                    $($name: *loaded.get(stringify!($name).as_bytes())?,)*
                    ibv_is_fork_initialized: loaded.get(b"ibv_is_fork_initialized").ok().map(|it| *it),
                    _loaded: loaded,
                })
            }
        }
    };
}

functions! {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut Opaque;
    ibv_free_device_list(*mut Opaque);
    ibv_open_device(Opaque) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(u32) -> *const c_char;
    ibv_alloc_pd(*mut ibv_context) -> Opaque;
    ibv_dealloc_pd(Opaque) -> c_int;
    ibv_reg_mr_iova2(Opaque, *mut u8, usize, u64, u32) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, u32, Opaque, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_resize_cq(*mut ibv_cq, u32) -> c_int;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut Opaque) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_wc_status_str(u32) -> *const c_char;
    ibv_create_srq(Opaque, *mut ibv_srq_init_attr) -> Opaque;
    ibv_destroy_srq(Opaque) -> c_int;
    ibv_create_qp(Opaque, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, u32) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_ah(Opaque, *mut ibv_ah_attr) -> Opaque;
    ibv_destroy_ah(Opaque) -> c_int;
    ibv_attach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
    ibv_detach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
}

impl Library {
    /// Whether the kernel gives a forked child its own copy of registered pages, as since 5.12.
    pub fn copies_on_fork(&self) -> bool {
        // SAFETY: it has no arguments.
        (self.ibv_is_fork_initialized)
            .is_some_and(|status| unsafe { status() } == IBV_FORK_UNNEEDED)
    }
}

pub fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        if cfg!(target_feature = "crt-static") {
            let why = "a static build cannot load libibverbs: use a dynamically linked one";
            return Err(Error(why.into()));
        }
        let remedy = "install rdma-core 32 or later (on Debian, ibverbs-providers)";
        load().map_err(|error| Error(format!("cannot load libibverbs ({error}): {remedy}")))
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

/// An object of the library's, destroyed on drop. Its owner declares it before what it depends on.
pub struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of the call that has just tried to do `what`.
    ///
    /// # Safety
    /// `object` is null, or is ours to pass once to `destroy`.
    pub unsafe fn new(
        what: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(|| failure(what, Errno::last()))?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// Takes the status of a call that returns an error number.
#[inline]
pub fn check(what: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        // Some providers return -1 and set `errno`.
        -1 => Err(failure(what, Errno::last())),
        _ => Err(failure(what, Errno::from_raw(status.abs()))),
    }
}

#[cold]
fn failure(what: &str, errno: Errno) -> Error {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
    // The kernel says EPERM when the limit is zero.
    let may_be_limit = errno == Errno::ENOMEM || (errno == Errno::EPERM && limit == 0);
    if may_be_limit && limit != RLIM_INFINITY {
        return Error(format!(
            "cannot {what}: too little locked memory ({} KiB); set `ulimit -l unlimited`, also \
             for the daemon that starts the job",
            limit >> 10
        ));
    }
    Error(format!("cannot {what}: {}", errno.desc().to_lowercase()))
}

/// A structure of numbers and pointers, all zero.
macro_rules! zeroed {
    ($type:ty) => {
        // SAFETY: it is used only for structures that have no function pointer.
        unsafe { std::mem::zeroed::<$type>() }
    };
}
pub(super) use zeroed;
