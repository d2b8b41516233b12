//! The library's side of an endpoint: the endpoint itself, its completion queue and its addresses.
#![allow(unsafe_code)]

use crate::Result;
use crate::abi::*;
use crate::domain::{Domain, Object, call};
use crate::watchdog::Watchdog;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Longer than any provider's name for an endpoint.
const MAX_NAME: usize = 256;
/// Providers whose completion queue has a descriptor at no cost. For one, `cxi` takes interrupts
/// and `psm3` starts a thread.
const WAKING: [&str; 3] = ["tcp", "net", "verbs"];

/// Endpoints that are no longer used, but must stay open.
type Retired = Mutex<Vec<Queues>>;

pub struct Queues {
    pub endpoint: Object,
    pub completions: Object,
    addresses: Object,
    domain: Arc<Domain>,
    pub watchdog: Arc<Watchdog>,
    descriptor: Option<c_int>,
    retired: Option<Arc<Retired>>,
}

/// `shm` reaches an endpoint of its own process through that endpoint's mapping, and would fault
/// once it is closed. So a process's endpoints close together, with the last.
fn retired_together() -> Arc<Retired> {
    static SHARED: Mutex<Weak<Retired>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let retired = shared.upgrade().unwrap_or_default();
    *shared = Arc::downgrade(&retired);
    retired
}

impl Queues {
    pub fn open(domain: &Arc<Domain>, peers: u32) -> Result<Self> {
        let (info, parent, none) = (&domain.info, &domain.object, null_mut());
        let (wakes, mut descriptor) = (WAKING.contains(&info.core()), -1);
        let watchdog = Arc::<Watchdog>::default();
        if info.core() == "shm" {
            (watchdog.start()).map_err(|error| format!("cannot start a thread: {error}"))?;
        }
        let check = |status| info.library.check("set up its endpoint", status);
        // SAFETY: zeros are the attributes' defaults, and the calls are as fi_av(3), fi_cq(3) and
        // fi_endpoint(3) have them.
        unsafe {
            let mut attributes: fi_av_attr = std::mem::zeroed();
            (attributes.r#type, attributes.count) = (info.av_type, peers as usize);
            let addresses = Object::new(info, "open an address vector", |new| {
                call!(parent, fid_domain.ops.av_open(&mut attributes, new, none))
            })?;
            let mut attributes: fi_cq_attr = std::mem::zeroed();
            attributes.format = FI_CQ_FORMAT_MSG;
            attributes.wait_obj = if wakes { FI_WAIT_FD } else { FI_WAIT_NONE };
            let completions = Object::new(info, "open a completion queue", |new| {
                call!(parent, fid_domain.ops.cq_open(&mut attributes, new, none))
            })?;
            let endpoint = Object::new(info, "open an endpoint", |new| {
                call!(parent, fid_domain.ops.endpoint(info.raw, new, none))
            })?;
            check(call!(endpoint, fid.ops.bind(addresses.0, 0)))?;
            check(call!(
                endpoint,
                fid.ops.bind(completions.0, FI_SEND | FI_RECV)
            ))?;
            check(call!(endpoint, fid.ops.control(FI_ENABLE, none)))?;
            if wakes {
                let place = (&raw mut descriptor).cast();
                check(call!(completions, fid.ops.control(FI_GETWAIT, place)))?;
            }
            Ok(Self {
                endpoint,
                completions,
                addresses,
                domain: domain.clone(),
                watchdog,
                descriptor: wakes.then_some(descriptor),
                retired: (info.core() == "shm").then(retired_together),
            })
        }
    }

    /// The provider's name for this endpoint.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; MAX_NAME], MAX_NAME);
        // SAFETY: the buffer has this length.
        let status = unsafe {
            call!(
                self.endpoint,
                fid_ep.cm.getname(name.as_mut_ptr(), &mut len)
            )
        };
        (self.domain.info.library).check("name its endpoint", status)?;
        name.truncate(len);
        Ok(name)
    }

    /// Gives the number by which operations reach the endpoint of this `name`.
    pub fn insert(&self, name: &[u8]) -> Result<u64> {
        self.watchdog.add_peer(name);
        // The provider takes the length for granted, or looks for a zero.
        let (padded, mut address) = ([name, &[0; MAX_NAME]].concat(), 0);
        let (start, none) = (padded.as_ptr(), null_mut());
        // SAFETY: the buffer is long enough for one name, and ends with a zero.
        match unsafe {
            call!(
                self.addresses,
                fid_av.ops.insert(start, 1, &mut address, 0, none)
            )
        } {
            1 => Ok(address),
            _ => Err("libfabric refuses its address".into()),
        }
    }

    /// What becomes readable when the provider has work, after [`may_sleep`](Self::may_sleep).
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the completion queue keeps it open.
        (self.descriptor).map(|it| unsafe { BorrowedFd::borrow_raw(it) })
    }

    /// Arms the descriptor, if there is one. Returns `false` if the provider has work, or fails to.
    pub fn may_sleep(&self) -> bool {
        let (fabric, mut queue) = (&self.domain.fabric, self.completions.0);
        // SAFETY: the queue has a wait object, as fi_poll(3) asks.
        self.descriptor.is_none()
            || unsafe { call!(fabric, fid_fabric.ops.trywait(&mut queue, 1)) } == 0
    }

    /// After this the provider touches no buffer of ours. `shm` does so only inside our calls.
    pub fn close(mut self) {
        if let Some(retired) = self.retired.take() {
            (retired.lock().unwrap_or_else(PoisonError::into_inner)).push(self);
        }
    }
}
