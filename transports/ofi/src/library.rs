//! libfabric, loaded on first use, and its descriptions of what this node has.
#![allow(unsafe_code)]

use crate::Result;
use crate::abi::*;
use crate::environment;
use crate::watchdog::process_of;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, gettid};
use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

/// The newest interface that we ask for. From 1.18 on, `efa` reads with the card by default.
const INTERFACE: u32 = 1 << 16 | 18;
/// The first version that has `FI_PROGRESS_CONTROL_UNIFIED`.
const HAS_UNIFIED_PROGRESS: u32 = 1 << 16 | 21;
/// fi_domain(3): we make no two calls at once, of any kind, so a poll needs no lock.
const FI_PROGRESS_CONTROL_UNIFIED: u32 = 3;
const EXIT_PATIENCE_MS: u32 = 3000;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

pub struct Library {
    version: u32,
    getinfo: GetInfo,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut Fid, Opaque) -> c_int,
    _loaded: libloading::Library,
}

/// It is held during set-up, and has the thread that is ending the process, if one is.
static TURN: Mutex<Option<Pid>> = Mutex::new(None);

/// The library's destructor frees what another thread's set-up is using, so an exit waits for that.
/// Not for long: in a child of `fork`, the thread is gone.
extern "C" fn end_set_up() {
    for _ in 0..EXIT_PATIENCE_MS {
        match TURN.try_lock() {
            Ok(mut exiting) => return *exiting = Some(gettid()),
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn load() -> Result<Library, libloading::Error> {
    // SAFETY: the signatures are those of `fabric.h`, and the library stays loaded beside the
    // pointers. What its initialisers do to signals, the caller undoes.
    unsafe {
        libc::atexit(end_set_up);
        let loaded = libloading::Library::new("libfabric.so.1")?;
        Ok(Library {
            version: loaded.get::<unsafe extern "C" fn() -> u32>(b"fi_version")?(),
            getinfo: *loaded.get(b"fi_getinfo")?,
            dupinfo: *loaded.get(b"fi_dupinfo")?,
            freeinfo: *loaded.get(b"fi_freeinfo")?,
            strerror: *loaded.get(b"fi_strerror")?,
            fabric: *loaded.get(b"fi_fabric")?,
            _loaded: loaded,
        })
    }
}

/// Runs `set_up`, and leaves the program's signals and standard descriptors as they were.
///
/// The PSM libraries install handlers as they load, and the `shm` provider as it opens an endpoint.
/// Signals are blocked meanwhile, so that no thread of the library's ever takes one.
pub fn unnoticed<T>(set_up: impl FnOnce() -> T) -> T {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    if turn.is_some_and(|exiting| exiting != gettid()) {
        drop(turn);
        loop {
            std::thread::park();
        }
    }
    let action = |signal| {
        // SAFETY: zeros are a valid action, and the call only writes to it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal as c_int, null(), &mut action);
            action
        }
    };
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let before = Vec::from_iter(Signal::iterator().map(|signal| (signal, action(signal))));
    let result = kernel_sim::descriptor::above_stdio(set_up);
    for (signal, old) in before {
        if action(signal).sa_sigaction != old.sa_sigaction {
            // SAFETY: it is the program's own action.
            unsafe { libc::sigaction(signal as c_int, &old, null_mut()) };
        }
    }
    _ = mask.and_then(|mask| mask.thread_set_mask());
    result
}

/// Runs the library's first query, with the choices that only the environment can make.
fn configured<T>(query: impl FnOnce() -> T) -> T {
    let value = |name| std::env::var_os(name).unwrap_or_default();
    // Without a shared receive queue, `ofi_rxm` faults if a message arrives as it closes.
    if value("FI_OFI_RXM_USE_SRX").is_empty() {
        environment::add(c"FI_OFI_RXM_USE_SRX=1");
    }
    // The usual monitor of the registration cache patches the C library's calls, and so misses the
    // system calls that free device memory. A card would go on using the old pages.
    let monitor = c"FI_MR_CACHE_MONITOR=userfaultfd";
    if matches!(value("FI_MR_CACHE_MONITOR").to_str(), Some("" | "memhooks")) {
        environment::add(monitor);
    }
    let result = query();
    // Where userfaultfd is forbidden, `cxi` goes without a cache. If it finds this, it fails.
    environment::remove(monitor);
    result
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: promised.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

impl Library {
    /// Such as `1.17`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// Takes the status of the call that has just tried to do `what`.
    pub fn check(&self, what: &str, status: c_int) -> Result<()> {
        match status {
            0.. => Ok(()),
            _ => Err(self.failure(what, -status)),
        }
    }

    #[cold]
    pub fn failure(&self, what: &str, error: c_int) -> String {
        // SAFETY: it gives a C string for any number.
        let why = unsafe { string((self.strerror)(error)) };
        let remedy = match error {
            libc::ENOMEM => " (see ulimit -l)",
            _ => "",
        };
        format!("libfabric cannot {what}: {}{remedy}", why.to_lowercase())
    }
}

/// One way to open an endpoint: a provider and a domain, with what they can do and require.
pub struct Info {
    pub library: &'static Library,
    pub raw: *mut fi_info,
    /// With its utility provider, if it has one: `verbs;ofi_rxm`.
    pub provider: String,
    pub domain: String,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
    pub av_type: u32,
    pub inject_size: usize,
    pub max_msg_size: usize,
    pub rx_size: usize,
    pub link: Option<fi_link_attr>,
}

// SAFETY: it owns the structures that it points to, and nothing changes them.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Info {
    /// Every one that can carry this transport and that `FI_PROVIDER` allows, best first.
    pub fn all() -> Result<Vec<Self>> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
            if cfg!(target_feature = "crt-static") {
                let why = "a static build cannot load libfabric: use a dynamically linked one";
                return Err(why.into());
            }
            let remedy = "install it, or add its directory to LD_LIBRARY_PATH";
            load().map_err(|error| format!("cannot load libfabric ({error}): {remedy}"))
        });
        static IS_FIRST: AtomicBool = AtomicBool::new(true);
        unnoticed(|| {
            let library = LIBRARY.as_ref()?;
            match IS_FIRST.swap(false, Relaxed) {
                true => configured(|| Self::query(library)),
                false => Self::query(library),
            }
        })
    }

    fn query(library: &'static Library) -> Result<Vec<Self>> {
        let (mut list, mut all) = (null_mut(), Vec::new());
        // SAFETY: the library allocates the hints with all their parts, and each list is freed once.
        unsafe {
            let hints = (library.dupinfo)(null()).as_mut().ok_or("out of memory")?;
            hints.caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_REMOTE_READ;
            // `psm3` needs the first, and `opx` the second.
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            (*hints.ep_attr).r#type = FI_EP_RDM;
            // Without it, `opx` of libfabric 1.17 reports no read's completion.
            (*hints.tx_attr).op_flags = FI_COMPLETION;
            (*hints.tx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = FI_ORDER_SAS;
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.control_progress = FI_PROGRESS_MANUAL;
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode =
                FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            let version = library.version.min(INTERFACE);
            let status = (library.getinfo)(version, null(), null(), 0, hints, &mut list);
            (library.freeinfo)(hints);
            if status != -FI_ENODATA {
                library.check("list its providers", status)?;
            }
            while !list.is_null() {
                // As a hint, libfabric 2 would make it the data's progress model too, which `opx`
                // does not know.
                if library.version >= HAS_UNIFIED_PROGRESS {
                    (*(*list).domain_attr).control_progress = FI_PROGRESS_CONTROL_UNIFIED;
                }
                let next = std::mem::take(&mut (*list).next);
                all.push(Self::new(library, std::mem::replace(&mut list, next)));
            }
        }
        Ok(all)
    }

    /// # Safety
    /// `raw` comes from `fi_getinfo`, and is ours to free.
    unsafe fn new(library: &'static Library, raw: *mut fi_info) -> Self {
        // SAFETY: only `nic` and its parts may be null.
        unsafe {
            let (info, domain) = (*raw, *(*raw).domain_attr);
            Self {
                library,
                raw,
                provider: string((*info.fabric_attr).prov_name),
                domain: string(domain.name),
                mr_mode: domain.mr_mode,
                mr_key_size: domain.mr_key_size,
                av_type: domain.av_type,
                inject_size: (*info.tx_attr).inject_size,
                max_msg_size: (*info.ep_attr).max_msg_size,
                rx_size: (*info.rx_attr).size,
                link: (info.nic.as_ref()).and_then(|nic| nic.link_attr.as_ref().copied()),
            }
        }
    }

    /// The provider that moves the bytes: `verbs` for `verbs;ofi_rxm`.
    pub fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    /// Whether it is safe to read from the endpoint of this `name`.
    pub fn can_read_from(&self, name: &[u8]) -> bool {
        match (self.core(), self.library.version >> 16) {
            // 1.17 faults if the connection ends in the middle of a read.
            ("tcp" | "net", 1) => false,
            // 2.6 faults between two endpoints of one process.
            ("shm", 2..) => process_of(name) != Some(std::process::id()),
            _ => true,
        }
    }

    /// Whether the provider has this mode of memory registration.
    pub fn requires(&self, mr_mode: c_int) -> bool {
        self.mr_mode & mr_mode != 0
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.library.freeinfo)(self.raw) };
    }
}
