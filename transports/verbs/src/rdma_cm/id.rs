//! librdmacm, loaded on first use, with its event channels and its ids, which are like sockets.
#![allow(unsafe_code)]

use crate::abi::*;
use crate::device::never_block;
use crate::library::{Handle, check, zeroed};
use crate::{Error, Result};
use kernel_sim::descriptor::above_stdio;
use kernel_sim::queue_pair::Service;
use kernel_sim::wait;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use std::ffi::{CStr, c_char, c_int};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{NonNull, null, null_mut};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How long the kernel may look for an address, and then for a route.
const RESOLVE_MS: c_int = 2000;
/// The most that the fields hold. For a receiver that is not ready, it means for ever.
const RETRIES: u8 = 7;

type RawId = *mut rdma_cm_id;
type RawChannel = *mut rdma_event_channel;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers ask nothing of us, the signatures are those of
            // `rdma_cma.h`, and the library stays loaded beside the pointers.
            unsafe {
                let loaded = libloading::Library::new("librdmacm.so.1")?;
                Ok(Library { $($name: *loaded.get(stringify!($name).as_bytes())?,)* _loaded: loaded })
            }
        }
    };
}

functions! {
    rdma_create_event_channel() -> RawChannel;
    rdma_destroy_event_channel(RawChannel);
    rdma_get_cm_event(RawChannel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_event_str(u32) -> *const c_char;
    rdma_create_id(RawChannel, *mut RawId, Opaque, u32) -> c_int;
    rdma_destroy_id(RawId) -> c_int;
    rdma_migrate_id(RawId, RawChannel) -> c_int;
    rdma_set_option(RawId, u32, u32, *const u8, usize) -> c_int;
    rdma_bind_addr(RawId, *const libc::sockaddr) -> c_int;
    rdma_listen(RawId, c_int) -> c_int;
    rdma_resolve_addr(RawId, *const libc::sockaddr, *const libc::sockaddr, c_int) -> c_int;
    rdma_resolve_route(RawId, c_int) -> c_int;
    rdma_init_qp_attr(RawId, *mut ibv_qp_attr, *mut u32) -> c_int;
    rdma_connect(RawId, *mut rdma_conn_param) -> c_int;
    rdma_accept(RawId, *mut rdma_conn_param) -> c_int;
    rdma_establish(RawId) -> c_int;
    rdma_join_multicast(RawId, *const libc::sockaddr, Opaque) -> c_int;
}

fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        crate::library::library()?;
        let remedy = "install rdma-core (on Debian, librdmacm1)";
        load().map_err(|error| Error(format!("cannot load librdmacm ({error}): {remedy}")))
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

/// Where the events of some ids come.
pub struct Channel {
    raw: NonNull<rdma_event_channel>,
    library: &'static Library,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

/// What we keep of an event.
pub struct Event {
    /// An `RDMA_CM_EVENT_` constant.
    pub kind: u32,
    /// The same in words, with the cause of a failure.
    pub description: String,
    /// The new id of a connection request. Dropping it rejects the request.
    pub request: Option<Id>,
    /// With a request: how many reads we are to serve at once, and how many we may have in flight.
    pub reads: [u8; 2],
    /// Where datagrams go, once a UD id is established or has joined a group.
    pub destination: rdma_ud_param,
    subject: RawId,
}

impl Channel {
    pub fn new() -> Result<Arc<Self>> {
        let library = library()?;
        // SAFETY: it has no arguments.
        let raw = above_stdio(|| unsafe { (library.rdma_create_event_channel)() });
        let missing = "cannot open rdma_cm: it needs a card, and the rdma_ucm module";
        let raw = NonNull::new(raw).ok_or_else(|| Error(missing.into()))?;
        let channel = Self { raw, library };
        never_block("open rdma_cm", &channel).map(|()| Arc::new(channel))
    }

    /// The next event, if one is waiting.
    pub fn next_event(self: &Arc<Self>) -> Option<Event> {
        let (library, mut raw) = (self.library, null_mut());
        // SAFETY: the channel is live, the event is until it is acknowledged, and any number has a
        // static name. The library clears the parameters, so either view of them is initialised.
        let (event, name, connection, destination) = unsafe {
            if (library.rdma_get_cm_event)(self.raw.as_ptr(), &mut raw) != 0 {
                return None;
            }
            let event = *raw;
            (library.rdma_ack_cm_event)(raw);
            let name = CStr::from_ptr((library.rdma_event_str)(event.event));
            (
                event,
                name.to_string_lossy(),
                event.param.conn,
                event.param.ud,
            )
        };
        let description = match event.status {
            0 => name.into(),
            error @ ..0 => format!("{name}: {}", Errno::from_raw(-error).desc().to_lowercase()),
            reason => format!("{name}, reason {reason}"),
        };
        let is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
        // SAFETY: a request's id is new, and ours to destroy.
        let request = is_request.then(|| unsafe { Id::adopt(self, event.id) });
        Some(Event {
            kind: event.event,
            description,
            request: request.and_then(Result::ok),
            reads: [connection.responder_resources, connection.initiator_depth],
            destination,
            subject: event.id,
        })
    }
}

impl AsFd for Channel {
    /// Readable while an event waits.
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: each id keeps its channel, so none is left.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) }
    }
}

/// A listener, or one end of a connection. Dropping it disconnects.
pub struct Id {
    id: Handle<rdma_cm_id>,
    pub channel: Arc<Channel>,
}

impl Id {
    /// # Safety
    /// `id` is null, or is on `channel` and ours to destroy.
    unsafe fn adopt(channel: &Arc<Channel>, id: RawId) -> Result<Self> {
        // SAFETY: the caller's promise.
        let id =
            unsafe { Handle::new("create an rdma_cm id", id, channel.library.rdma_destroy_id)? };
        let channel = channel.clone();
        Ok(Self { id, channel })
    }

    fn new(channel: &Arc<Channel>, service: Service) -> Result<Self> {
        let space = match service {
            Service::Rc => RDMA_PS_TCP,
            Service::Ud => RDMA_PS_UDP,
            Service::Uc => return Error::refuse("rdma_cm does not connect UC queue pairs"),
        };
        let (create, mut id) = (channel.library.rdma_create_id, null_mut());
        // SAFETY: the channel is live, and the id stays null unless it is made.
        unsafe {
            above_stdio(|| create(channel.raw.as_ptr(), &mut id, null_mut(), space));
            Self::adopt(channel, id)
        }
    }

    /// An id at one of our addresses, and so on the card that has it.
    pub fn bind(channel: &Arc<Channel>, service: Service, address: SocketAddr) -> Result<Self> {
        let (id, raw) = (Self::new(channel, service)?, SockaddrStorage::from(address));
        // SAFETY: the id is live.
        let status =
            above_stdio(|| unsafe { (channel.library.rdma_bind_addr)(id.id.raw(), raw.as_ptr()) });
        check(&format!("bind to {address} with rdma_cm"), status).map(|()| id)
    }

    /// Takes requests from now on, of which `backlog` may wait.
    pub fn listen(self, backlog: u32) -> Result<Self> {
        // SAFETY: the id is live.
        let status = unsafe { (self.channel.library.rdma_listen)(self.id.raw(), backlog as _) };
        check("listen with rdma_cm", status).map(|()| self)
    }

    /// An id that has a route to `server`, and so a card.
    pub fn resolve(
        channel: &Arc<Channel>,
        service: Service,
        source: Option<IpAddr>,
        server: SocketAddr,
        traffic_class: Option<u8>,
    ) -> Result<Self> {
        let (id, library) = (Self::new(channel, service)?, channel.library);
        let what = format!("find a card that reaches {}", server.ip());
        let source = source.map(|it| SockaddrStorage::from(SocketAddr::new(it, 0)));
        let (source, to) = (
            source.as_ref().map_or(null(), |it| it.as_ptr()),
            SockaddrStorage::from(server),
        );
        let (raw, limit) = (id.id.raw(), Duration::from_millis(5 * RESOLVE_MS as u64));
        // SAFETY: the id and the addresses are live, and the option's value is one byte.
        unsafe {
            check(
                &what,
                above_stdio(|| (library.rdma_resolve_addr)(raw, source, to.as_ptr(), RESOLVE_MS)),
            )?;
            id.wait_for(&what, &[RDMA_CM_EVENT_ADDR_RESOLVED], limit)?;
            if let Some(class) = &traffic_class {
                let status =
                    (library.rdma_set_option)(raw, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, class, 1);
                check("set the traffic class", status)?;
            }
            check(&what, (library.rdma_resolve_route)(raw, RESOLVE_MS))?;
        }
        id.wait_for(&what, &[RDMA_CM_EVENT_ROUTE_RESOLVED], limit)?;
        Ok(id)
    }

    /// Waits for this id's next event, which must be one of `kinds` if we are to do `what`.
    pub fn wait_for(&self, what: &str, kinds: &[u32], limit: Duration) -> Result<Event> {
        let ours = || {
            std::iter::from_fn(|| self.channel.next_event()).find(|it| it.subject == self.id.raw())
        };
        match wait::retry(limit, ours) {
            Some(event) if kinds.contains(&event.kind) => Ok(event),
            Some(event) => Error::refuse(format!("cannot {what}: {}", event.description)),
            None => Error::refuse(format!("cannot {what}: no answer")),
        }
    }

    /// Moves to a channel of its own.
    pub fn separate(&mut self) -> Result<()> {
        let channel = Channel::new()?;
        // SAFETY: both are live, and no event is ever left unacknowledged.
        let status =
            unsafe { (channel.library.rdma_migrate_id)(self.id.raw(), channel.raw.as_ptr()) };
        check("move an rdma_cm id", status).map(|()| self.channel = channel)
    }

    fn state(&self) -> &rdma_cm_id {
        // SAFETY: the id is live, and changes only within our own calls.
        unsafe { &*self.id.raw() }
    }

    /// The name of its card, and the port.
    pub fn card(&self) -> Option<(String, u8)> {
        // SAFETY: the library keeps a card open while an id is on it.
        let device = unsafe { &*self.state().verbs.as_ref()?.device.cast::<ibv_device>() };
        let name = CStr::from_bytes_until_nul(&device.name).ok()?;
        Some((name.to_string_lossy().into(), self.state().port_num))
    }

    /// Our address and the peer's.
    pub fn addresses(&self) -> Option<[IpAddr; 2]> {
        let rdma_addr {
            src_storage,
            dst_storage,
            ..
        } = &self.state().route.addr;
        let [ours, theirs] = [src_storage, dst_storage].map(|it| {
            // SAFETY: it is a whole `sockaddr_storage`.
            tcp::address::ip(unsafe {
                SockaddrStorage::from_raw(it.as_ptr().cast(), Some(it.len() as _))
            })
        });
        Some([ours?.to_canonical(), theirs?.to_canonical()])
    }

    /// What this connection's queue pair needs to go to `state`, and the mask for it.
    pub fn attributes(&self, state: u32) -> Result<(ibv_qp_attr, u32)> {
        let (mut change, mut mask) = (zeroed!(ibv_qp_attr), 0);
        change.qp_state = state;
        // SAFETY: the id is live.
        let status = unsafe {
            (self.channel.library.rdma_init_qp_attr)(self.id.raw(), &mut change, &mut mask)
        };
        check("get a queue pair's attributes from rdma_cm", status).map(|()| (change, mask))
    }

    /// Asks to connect queue pair `number`, with `reads` as in an [`Event`].
    pub fn connect(&self, number: u32, reads: [u8; 2]) -> Result<()> {
        let mut terms = terms(number, reads);
        // SAFETY: the id is live.
        check("connect with rdma_cm", unsafe {
            (self.channel.library.rdma_connect)(self.id.raw(), &mut terms)
        })
    }

    /// Answers a request, with a queue pair that is ready to send.
    pub fn accept(&self, number: u32, reads: [u8; 2]) -> Result<()> {
        let mut terms = terms(number, reads);
        // SAFETY: the id is live.
        check("accept with rdma_cm", unsafe {
            (self.channel.library.rdma_accept)(self.id.raw(), &mut terms)
        })
    }

    /// Tells the end that accepted that our queue pair is ready too.
    pub fn establish(&self) -> Result<()> {
        // SAFETY: the id is live.
        check("connect with rdma_cm", unsafe {
            (self.channel.library.rdma_establish)(self.id.raw())
        })
    }

    /// Joins a multicast group until the id is dropped, and returns where its datagrams go.
    pub fn join(&self, group: IpAddr, limit: Duration) -> Result<rdma_ud_param> {
        let (what, raw) = (
            format!("join group {group}"),
            SockaddrStorage::from(SocketAddr::new(group, 0)),
        );
        // SAFETY: the id is live.
        check(&what, unsafe {
            (self.channel.library.rdma_join_multicast)(self.id.raw(), raw.as_ptr(), null_mut())
        })?;
        Ok(self
            .wait_for(&what, &[RDMA_CM_EVENT_MULTICAST_JOIN], limit)?
            .destination)
    }
}

fn terms(number: u32, reads: [u8; 2]) -> rdma_conn_param {
    let mut terms = zeroed!(rdma_conn_param);
    [terms.responder_resources, terms.initiator_depth] = reads;
    (terms.retry_count, terms.rnr_retry_count, terms.qp_num) = (RETRIES, RETRIES, number);
    terms
}
