//! libpmix, loaded at run time, so that the same binary runs on nodes without it.
#![allow(unsafe_code)]

use super::abi::*;
use crate::job::JobError;
use libloading::os::unix::{Library as Loaded, RTLD_GLOBAL, RTLD_LAZY};
use std::ffi::{CStr, c_char, c_int};
use std::{fs, iter, ptr, slice};

const NAME: &str = "libpmix.so.2";
/// Open MPI 4 has its own copy of libpmix inside this plug-in, and may install no other.
const OPEN_MPI_PLUGIN: &str = "mca_pmix_pmix3x.so";

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        fn open(file: &str) -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers ask nothing of us, the signatures are those of
            // `pmix.h`, and the library is never unloaded.
            unsafe {
                // Its own plug-ins look for its symbols in the global scope.
                let loaded = Loaded::open(Some(file), RTLD_LAZY | RTLD_GLOBAL)?;
                let library = Library {
                    $($field: *loaded.get(stringify!($name).as_bytes())?,)*
                };
                std::mem::forget(loaded);
                Ok(library)
            }
        }
    };
}

functions! {
    init = PMIx_Init(*mut pmix_proc_t, *mut pmix_info_t, usize) -> c_int;
    put = PMIx_Put(u8, *const c_char, *mut pmix_value_t) -> c_int;
    commit = PMIx_Commit() -> c_int;
    fence = PMIx_Fence(*const pmix_proc_t, usize, *const pmix_info_t, usize) -> c_int;
    get = PMIx_Get(
        *const pmix_proc_t, *const c_char, *const pmix_info_t, usize, *mut *mut pmix_value_t
    ) -> c_int;
    abort = PMIx_Abort(c_int, *const c_char, *mut pmix_proc_t, usize) -> c_int;
    finalize = PMIx_Finalize(*const pmix_info_t, usize) -> c_int;
    error_string = PMIx_Error_string(c_int) -> *const c_char;
}

/// The copy of libpmix that our launcher has loaded, if we may look. It suits the launcher's
/// version, and often lies where the loader does not search.
fn launchers_copy() -> Option<String> {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = status.lines().find_map(|it| it.strip_prefix("PPid:"))?;
        field.trim().parse().ok()
    };
    iter::successors(parent(&std::process::id()), parent).find_map(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let mut files = maps.lines().filter_map(|it| Some(&it[it.find('/')?..]));
        let is_pmix = |name: &str| name.starts_with(NAME) || name == OPEN_MPI_PLUGIN;
        let found = files.find(|file| file.rsplit('/').next().is_some_and(is_pmix));
        found.map(String::from)
    })
}

/// A value of a type that we use.
pub enum Value {
    Bytes(Vec<u8>),
    Number(u32),
}

fn directive(name: &CStr, r#type: u16, data: Data) -> pmix_info_t {
    let mut key = [0; PMIX_MAX_KEYLEN + 1];
    key[..name.count_bytes()].copy_from_slice(name.to_bytes());
    let (flags, value) = (0, pmix_value_t { r#type, data });
    pmix_info_t { key, flags, value }
}

impl Library {
    pub fn load() -> Result<Self, JobError> {
        if cfg!(target_feature = "crt-static") {
            let why = "a static build cannot load libpmix: use a dynamically linked one";
            return Err(JobError::NoPmix(why.into()));
        }
        // In a container, the launcher's file may be out of reach.
        let launchers = launchers_copy().and_then(|file| open(&file).ok());
        launchers.map_or_else(|| open(NAME), Ok).map_err(|error| {
            JobError::NoPmix(format!("{error}: install it, or add it to LD_LIBRARY_PATH"))
        })
    }

    fn check(&self, what: &'static str, status: c_int) -> Result<(), JobError> {
        if status == PMIX_SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any status.
        let words = unsafe { CStr::from_ptr((self.error_string)(status)) };
        let reason = format!("PMIx says {}", words.to_string_lossy());
        Err(JobError::Refused { what, reason })
    }

    /// Connects to the launcher, and returns this process's name.
    pub fn init(&self) -> Result<pmix_proc_t, JobError> {
        let (nspace, rank) = ([0; PMIX_MAX_NSLEN + 1], PMIX_RANK_UNDEF);
        let mut this = pmix_proc_t { nspace, rank };
        // SAFETY: it writes one name, and is given no directives.
        let status = unsafe { (self.init)(&mut this, ptr::null_mut(), 0) };
        self.check("start", status).map(|()| this)
    }

    pub fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), JobError> {
        let (size, bytes) = (bytes.len(), bytes.as_ptr().cast_mut());
        let bo = pmix_byte_object_t { bytes, size };
        let mut value = pmix_value_t {
            r#type: PMIX_BYTE_OBJECT,
            data: Data { bo },
        };
        // SAFETY: it copies the key and the bytes, and writes to neither.
        let status = unsafe { (self.put)(PMIX_GLOBAL, key.as_ptr(), &mut value) };
        self.check("put", status)
    }

    pub fn commit(&self) -> Result<(), JobError> {
        // SAFETY: it takes no arguments.
        self.check("put", unsafe { (self.commit)() })
    }

    /// Waits for all ranks. If it `collects`, it asks that each node get what they have committed.
    pub fn fence(&self, collects: bool) -> Result<(), JobError> {
        let collect = directive(PMIX_COLLECT_DATA, PMIX_BOOL, Data { flag: true });
        let info = if collects { &collect } else { ptr::null() };
        // SAFETY: no names stand for the whole job, and `info` has as many entries as we say.
        let status = unsafe { (self.fence)(ptr::null(), 0, info, collects.into()) };
        self.check("fence", status)
    }

    /// Looks only on this node. Gives `None` for a value that is missing, or has another type.
    pub fn get(&self, owner: &pmix_proc_t, key: &CStr) -> Result<Option<Value>, JobError> {
        let immediate = directive(PMIX_IMMEDIATE, PMIX_BOOL, Data { flag: true });
        match self.get_with(owner, key, &immediate) {
            Err(PMIX_ERR_NOT_FOUND) => Ok(None),
            Err(status) => self.check("get", status).map(|()| None),
            Ok(value) => Ok(value),
        }
    }

    /// Brings a value to this node, and with it all others that its `owner` has committed.
    pub fn fetch(&self, owner: &pmix_proc_t, key: &CStr, seconds: c_int) -> Result<(), JobError> {
        let timeout = directive(PMIX_TIMEOUT, PMIX_INT, Data { integer: seconds });
        let status = self.get_with(owner, key, &timeout).err();
        self.check("get", status.unwrap_or(PMIX_SUCCESS))
    }

    fn get_with(
        &self,
        owner: &pmix_proc_t,
        key: &CStr,
        info: &pmix_info_t,
    ) -> Result<Option<Value>, c_int> {
        let mut found = ptr::null_mut();
        // SAFETY: it reads one name, one string and one directive, and writes one pointer.
        let status = unsafe { (self.get)(owner, key.as_ptr(), info, 1, &mut found) };
        if status != PMIX_SUCCESS {
            return Err(status);
        }
        // SAFETY: the value is ours, and its type says which member is set. It and its bytes come
        // from `malloc`, as the header's `PMIX_VALUE_RELEASE` assumes too.
        unsafe {
            let value = found.as_ref().and_then(|value| match value.r#type {
                PMIX_UINT32 => Some(Value::Number(value.data.uint32)),
                PMIX_BYTE_OBJECT if !value.data.bo.bytes.is_null() => {
                    let pmix_byte_object_t { bytes, size } = value.data.bo;
                    let copy = slice::from_raw_parts(bytes, size).to_vec();
                    libc::free(bytes.cast());
                    Some(Value::Bytes(copy))
                }
                _ => None,
            });
            libc::free(found.cast());
            Ok(value)
        }
    }

    pub fn abort(&self, status: i32) {
        // SAFETY: it reads one string, and no names stand for the whole job.
        unsafe { (self.abort)(status, c"aborted".as_ptr(), ptr::null_mut(), 0) };
    }

    pub fn finalize(&self) -> Result<(), JobError> {
        // SAFETY: it is given no directives.
        self.check("finalize", unsafe { (self.finalize)(ptr::null(), 0) })
    }
}
