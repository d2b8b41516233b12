//! An open card with its protection domain, and what it says about itself.
#![allow(unsafe_code)]

use super::abi::*;
use super::address::PartitionKey;
use super::library::{Handle, Library, check, library, zeroed};
use super::{Error, Result};
use kernel_sim::descriptor::above_stdio;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::ffi::{CStr, c_void};
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;

/// Whether this node has a verbs card, usable or not. This loads nothing.
pub fn has_card() -> bool {
    let entries = std::fs::read_dir("/sys/class/infiniband_verbs").into_iter();
    let mut entries = entries.flatten().flatten();
    entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"uverbs"))
}

/// News from the card that comes with no completion. Queue pairs go by their numbers.
pub enum Event {
    /// The card has failed, or a queue that all queue pairs share.
    Broken(Error),
    /// A queue pair has failed.
    Failed(u32, Error),
    /// A queue pair that failed or was stopped has given back every shared receive that it took.
    Flushed(u32),
}

pub struct Device {
    pub name: String,
    /// In sysfs.
    pub directory: PathBuf,
    pub is_iwarp: bool,
    /// Whether a fork leaves the card on our pages of registered private memory, not the child's.
    pub survives_fork: bool,
    pub attributes: ibv_device_attr,
    pub library: &'static Library,
    pub domain: Handle<c_void>,
    pub context: Handle<ibv_context>,
}

impl Device {
    /// Opens the card called `wanted`, or every card.
    pub fn open_all(wanted: Option<&str>) -> Result<Vec<Result<Arc<Self>>>> {
        let library = library()?;
        let (mut count, mut names, mut devices) = (0, Vec::new(), Vec::new());
        // SAFETY: it has no arguments. It fails if the program has already registered memory
        // without it.
        let survives_fork = library.copies_on_fork() || unsafe { (library.ibv_fork_init)() } == 0;
        // SAFETY: the list has `count` devices, and those that were opened outlive it.
        unsafe {
            let list = above_stdio(|| (library.ibv_get_device_list)(&mut count));
            if !list.is_null() {
                for &device in std::slice::from_raw_parts(list, count as usize) {
                    let name = text(&(*device.cast::<ibv_device>()).name);
                    if wanted.is_none_or(|wanted| wanted == name) {
                        devices.push(Self::open(library, device, name.clone(), survives_fork));
                    }
                    names.push(name);
                }
                (library.ibv_free_device_list)(list);
            }
        }
        let problem = match wanted {
            _ if !devices.is_empty() => return Ok(devices),
            Some(wanted) if !names.is_empty() => {
                format!(
                    "no card is named {wanted:?}: choose from {}",
                    names.join(", ")
                )
            }
            _ if has_card() => "libibverbs cannot reach this node's card: install its \
                provider (on Debian, ibverbs-providers) and give access to /dev/infiniband"
                .into(),
            _ => "this node has no verbs card".into(),
        };
        Err(Error(problem))
    }

    /// # Safety
    /// `device` is from a list that is not yet freed.
    unsafe fn open(
        library: &'static Library,
        device: Opaque,
        name: String,
        survives_fork: bool,
    ) -> Result<Arc<Self>> {
        let (what, mut attributes) = (format!("open {name}"), zeroed!(ibv_device_attr));
        // SAFETY: each object is live, and is paired with its own destructor.
        let device = unsafe {
            let context = above_stdio(|| (library.ibv_open_device)(device));
            let context = Handle::new(&what, context, library.ibv_close_device)?;
            check(
                &what,
                (library.ibv_query_device)(context.raw(), &mut attributes),
            )?;
            let domain = (library.ibv_alloc_pd)(context.raw());
            let domain = Handle::new(&what, domain, library.ibv_dealloc_pd)?;
            let description = &*device.cast::<ibv_device>();
            Self {
                name,
                directory: text(&description.ibdev_path).into(),
                is_iwarp: description.transport_type == IBV_TRANSPORT_IWARP,
                survives_fork,
                attributes,
                library,
                domain,
                context,
            }
        };
        never_block(&what, &device).map(|()| Arc::new(device))
    }

    /// The next event that matters, if one is waiting. A port that goes down is not one: queue
    /// pairs outlast a short outage, and report a long one themselves.
    pub fn next_event(&self) -> Option<Event> {
        let (library, mut raw) = (self.library, zeroed!(ibv_async_event));
        // SAFETY: the context is live, an event's queue pair is until the event is acknowledged,
        // and any number has a static name.
        unsafe {
            while (library.ibv_get_async_event)(self.context.raw(), &mut raw) == 0 {
                let words = CStr::from_ptr((library.ibv_event_type_str)(raw.event_type));
                let why = Error(format!("{} reports {}", self.name, words.to_string_lossy()));
                let event = match raw.event_type {
                    IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR | IBV_EVENT_DEVICE_FATAL => {
                        Some(Event::Broken(why))
                    }
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Event::Failed((*raw.element).qp_num, why))
                    }
                    IBV_EVENT_QP_LAST_WQE_REACHED => Some(Event::Flushed((*raw.element).qp_num)),
                    _ => None,
                };
                (library.ibv_ack_async_event)(&mut raw);
                if event.is_some() {
                    return event;
                }
            }
        }
        None
    }

    /// The provider's own functions for the data path.
    #[inline]
    pub fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is live, and they never change.
        unsafe { &(*self.context.raw()).ops }
    }

    /// The access flag for atomics, if the card has them.
    pub fn atomic_access(&self) -> u32 {
        match self.attributes.atomic_cap {
            IBV_ATOMIC_NONE => 0,
            _ => IBV_ACCESS_REMOTE_ATOMIC,
        }
    }

    pub fn port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut state = zeroed!(ibv_port_attr);
        // SAFETY: the context is live.
        let status = unsafe { (self.library.ibv_query_port)(self.context.raw(), port, &mut state) };
        check(&format!("query {}:{port}", self.name), status).map(|()| state)
    }

    /// Only a card made in software has a parent interface.
    pub fn is_emulated(&self) -> bool {
        self.directory.join("parent").exists()
    }

    /// The partition key at `index`, unless that entry is empty.
    pub fn partition_key(&self, port: u8, index: u16) -> Option<PartitionKey> {
        let (mut key, query) = (0, self.library.ibv_query_pkey);
        // SAFETY: the context is live.
        let status = unsafe { query(self.context.raw(), port, index.into(), &mut key) };
        Some(PartitionKey(u16::from_be(key))).filter(|it| status == 0 && it.partition() != 0)
    }

    /// The GID at `index` and its entry, unless that is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<(Ipv6Addr, ibv_gid_entry)> {
        let (mut entry, query) = (zeroed!(ibv_gid_entry), self.library._ibv_query_gid_ex);
        let (context, size) = (self.context.raw(), size_of_val(&entry));
        // SAFETY: the context is live, and any bytes are a GID.
        let (status, gid) = unsafe {
            let status = query(context, port.into(), index.into(), &mut entry, 0, size);
            (status, Ipv6Addr::from(entry.gid.raw))
        };
        // An unassigned InfiniBand entry has the subnet's prefix and no GUID.
        // An iWARP one has only a MAC address, at its front.
        let is_assigned = gid.to_bits() as u64 != 0 || self.is_iwarp && !gid.is_unspecified();
        (status == 0 && is_assigned).then_some((gid, entry))
    }
}

fn text(field: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(field).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

impl AsFd for Device {
    /// Readable while an event waits.
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.context.raw()).async_fd) }
    }
}

/// Has the calls that take events from `source` fail when there is none, as a part of `what`.
pub fn never_block(what: &str, source: impl AsFd) -> Result<()> {
    check(
        what,
        fcntl(source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap_or(-1),
    )
}
