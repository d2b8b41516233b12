//! Queue pairs and the shared receive queue: making them, connecting them and posting to them.
#![allow(unsafe_code)]

use super::abi::*;
use super::completion::CompletionQueue;
use super::device::Device;
use super::library::{Handle, check, zeroed};
use super::memory::{Remote, Span};
use super::site::Route;
use super::{Error, Result};
use kernel_sim::queue_pair::{Service, Settings};
use std::ffi::c_void;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::sync::Arc;

/// No verb tells a card's inline limit, so these are tried in turn.
const INLINE_SIZES: &[u32] = &[220, 96, 32, 0];
/// Admits our datagrams. The top bit, which needs privilege, is clear.
const QUEUE_KEY: u32 = 0x646d_7069;
/// The most that the field holds.
const RETRIES: u8 = 7;
/// Means for ever: a peer that has no receive posted may only be computing.
const NOT_READY_RETRIES: u8 = 7;
/// Means 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;
/// The queue pair number of every multicast group.
pub const MULTICAST: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub enum Verb {
    Send,
    Write(Remote),
    WriteImmediate(Remote, u32),
    Read(Remote),
}

pub struct Work<'a> {
    pub id: u64,
    pub verb: Verb,
    pub local: Span<'a>,
    pub signalled: bool,
}

/// Work requests with their one span each, kept so that posting allocates nothing.
struct Chain<W>(Vec<(W, ibv_sge)>);

// SAFETY: its pointers are used only within the call that sets them.
unsafe impl<W> Send for Chain<W> {}

impl<W> Chain<W> {
    /// Links the requests with `link(request, span, next)`, and posts them with one call.
    ///
    /// # Safety
    /// `queue` is live and is what `post` takes.
    #[inline]
    unsafe fn post<Q>(
        &mut self,
        post: Post<Q, W>,
        queue: *mut Q,
        link: impl Fn(&mut W, *mut ibv_sge, *mut W),
    ) -> Result<()> {
        let mut first = null_mut();
        for (request, span) in self.0.iter_mut().rev() {
            link(request, span, first);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the list is whole, and its spans are still borrowed by our caller.
        check("post work", unsafe { post(queue, first, &mut null_mut()) })
    }
}

/// Some cards take a length of zero for 2 GiB, so an empty span is left out.
#[inline]
fn spans(span: ibv_sge) -> i32 {
    (span.length > 0).into()
}

impl Chain<ibv_recv_wr> {
    /// # Safety
    /// As for [`post`](Self::post).
    #[inline]
    unsafe fn receive<'a, Q>(
        &mut self,
        post: Post<Q, ibv_recv_wr>,
        queue: *mut Q,
        batch: impl Iterator<Item = (u64, Span<'a>)>,
    ) -> Result<()> {
        self.0.clear();
        self.0.extend(batch.map(|(id, span)| {
            let mut request = zeroed!(ibv_recv_wr);
            (request.wr_id, request.num_sge) = (id, spans(span.entry()));
            (request, span.entry())
        }));
        // SAFETY: passed on.
        unsafe {
            self.post(post, queue, |it, span, next| {
                (it.sg_list, it.next) = (span, next)
            })
        }
    }
}

/// Receives for any number of RC queue pairs, which must be dropped before it.
pub struct SharedReceives {
    queue: Handle<c_void>,
    chain: Chain<ibv_recv_wr>,
    device: Arc<Device>,
}

impl SharedReceives {
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Self> {
        let (library, mut wanted) = (device.library, zeroed!(ibv_srq_init_attr));
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth, 1);
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            let queue = (library.ibv_create_srq)(device.domain.raw(), &mut wanted);
            Handle::new(
                "create a shared receive queue",
                queue,
                library.ibv_destroy_srq,
            )?
        };
        let (chain, device) = (Chain(Vec::with_capacity(depth as usize)), device.clone());
        Ok(Self {
            queue,
            chain,
            device,
        })
    }

    #[inline]
    pub fn post<'a>(&mut self, batch: impl Iterator<Item = (u64, Span<'a>)>) -> Result<()> {
        let post = self.device.operations().post_srq_recv;
        // SAFETY: the queue is live.
        unsafe { self.chain.receive(post, self.queue.raw(), batch) }
    }
}

pub struct QueuePair {
    pair: Handle<ibv_qp>,
    /// UD only: the address handle and the queue pair that sends go to.
    destination: Option<(Handle<c_void>, u32)>,
    group: Option<ibv_gid>,
    service: Service,
    inline: u32,
    sends: Chain<ibv_send_wr>,
    receives: Chain<ibv_recv_wr>,
    queue: Arc<CompletionQueue>,
}

impl QueuePair {
    /// Makes a queue pair on `port` that takes posted receives, and no packets yet.
    pub fn new(
        queue: &Arc<CompletionQueue>,
        shared: Option<&SharedReceives>,
        port: u8,
        settings: &Settings,
    ) -> Result<Self> {
        let create = |inline| Self::create(queue, shared, settings, inline);
        let pair = match settings.inline {
            Some(inline) => create(inline).map_err(|error| match create(0) {
                Ok(_) => Error(format!("the card cannot send {inline} bytes inline")),
                Err(_) => error,
            }),
            None => (INLINE_SIZES[1..].iter()).fold(create(INLINE_SIZES[0]), |made, &less| {
                made.or_else(|_| create(less))
            }),
        }?;
        let mut change = zeroed!(ibv_qp_attr);
        (change.port_num, change.pkey_index, change.qkey) = (port, settings.partition, QUEUE_KEY);
        // Each region's own rights decide what the peer may do.
        let (mask, access) = match settings.service {
            Service::Rc => (
                IBV_QP_ACCESS_FLAGS,
                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
            ),
            Service::Uc => (IBV_QP_ACCESS_FLAGS, IBV_ACCESS_REMOTE_WRITE),
            Service::Ud => (IBV_QP_QKEY, 0),
        };
        change.qp_access_flags = access;
        pair.modify(
            "start a queue pair",
            IBV_QPS_INIT,
            change,
            mask | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
        )?;
        Ok(pair)
    }

    fn create(
        queue: &Arc<CompletionQueue>,
        shared: Option<&SharedReceives>,
        settings: &Settings,
        inline: u32,
    ) -> Result<Self> {
        let (device, service) = (&queue.device, settings.service);
        let mut wanted = ibv_qp_init_attr {
            qp_context: null_mut(),
            send_cq: queue.queue.raw(),
            recv_cq: queue.queue.raw(),
            srq: shared.map_or(null_mut(), |shared| shared.queue.raw()),
            cap: ibv_qp_cap {
                max_send_wr: settings.send_depth,
                max_recv_wr: settings.receive_depth,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline,
            },
            qp_type: [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD][service as usize],
            sq_sig_all: 0,
        };
        let what = format!("create a queue pair of type {service}");
        // SAFETY: the domain and the completion queue outlive the pair, and the library refuses to
        // destroy a shared receive queue that is in use.
        let pair = unsafe {
            let pair = (device.library.ibv_create_qp)(device.domain.raw(), &mut wanted);
            Handle::new(&what, pair, device.library.ibv_destroy_qp)?
        };
        Ok(Self {
            pair,
            destination: None,
            group: None,
            service,
            inline,
            sends: Chain(Vec::new()),
            receives: Chain(Vec::new()),
            queue: queue.clone(),
        })
    }

    fn modify(&self, what: &str, state: u32, mut change: ibv_qp_attr, mask: u32) -> Result<()> {
        change.qp_state = state;
        let modify = self.queue.device.library.ibv_modify_qp;
        // SAFETY: the pair is live.
        check(what, unsafe {
            modify(self.pair.raw(), &mut change, mask | IBV_QP_STATE)
        })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live.
        unsafe { (*self.pair.raw()).qp_num }
    }

    /// Sends and writes of at most this many bytes are posted inline.
    pub fn inline(&self) -> u32 {
        self.inline
    }

    /// Joins the peer's queue pair `number`. It must have done likewise before we post work.
    pub fn connect(&mut self, route: &Route, number: u32, settings: &Settings) -> Result<()> {
        let mut change = zeroed!(ibv_qp_attr);
        change.ah_attr = address_vector(route);
        change.path_mtu = IBV_MTU_256 + (settings.mtu / 256).ilog2();
        change.dest_qp_num = number;
        (change.rq_psn, change.sq_psn) = (route.their_first_packet, route.first_packet);
        (change.max_rd_atomic, change.max_dest_rd_atomic) = (settings.reads, settings.reads);
        (change.timeout, change.retry_cnt) = (settings.timeout, RETRIES);
        (change.min_rnr_timer, change.rnr_retry) = (NOT_READY_PAUSE, NOT_READY_RETRIES);
        // Each service needs exactly the attributes that ibv_modify_qp(3) lists for it.
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let (to_receive, to_send) = match self.service {
            Service::Rc => (
                path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
            ),
            Service::Uc => (path, 0),
            Service::Ud => (0, 0),
        };
        let what = format!(
            "reach {} from {} (try another --gid-index)",
            route.gid, route.ours
        );
        if self.service == Service::Ud {
            let device = &self.queue.device;
            // SAFETY: the domain outlives the handle.
            let handle = unsafe {
                let handle =
                    (device.library.ibv_create_ah)(device.domain.raw(), &mut change.ah_attr);
                Handle::new(&what, handle, device.library.ibv_destroy_ah)?
            };
            self.destination = Some((handle, number));
        }
        self.modify(&what, IBV_QPS_RTR, change, to_receive)?;
        self.modify(
            "make a queue pair ready to send",
            IBV_QPS_RTS,
            change,
            to_send | IBV_QP_SQ_PSN,
        )
    }

    /// Takes the datagrams of a RoCE multicast group too.
    pub fn attach(&mut self, group: Ipv6Addr) -> Result<()> {
        let group = ibv_gid {
            raw: group.octets(),
        };
        // SAFETY: the pair is live.
        let status =
            unsafe { (self.queue.device.library.ibv_attach_mcast)(self.pair.raw(), &group, 0) };
        check("join a multicast group", status).map(|()| self.group = Some(group))
    }

    /// Makes all outstanding work complete, with an error.
    pub fn stop(&self) {
        // A card that refuses this is gone, and its work with it.
        let _ = self.modify("stop", IBV_QPS_ERR, zeroed!(ibv_qp_attr), 0);
    }

    /// Posts a batch with one doorbell.
    #[inline]
    pub fn post<'a>(&mut self, batch: impl Iterator<Item = Work<'a>>) -> Result<()> {
        self.sends.0.clear();
        for work in batch {
            self.sends.0.push((self.request(&work), work.local.entry()));
        }
        let (post, pair) = (self.queue.device.operations().post_send, self.pair.raw());
        // SAFETY: the pair is live.
        unsafe {
            self.sends.post(post, pair, |it, span, next| {
                (it.sg_list, it.next) = (span, next)
            })
        }
    }

    #[inline]
    fn request(&self, work: &Work) -> ibv_send_wr {
        let (mut request, span) = (zeroed!(ibv_send_wr), work.local.entry());
        let (opcode, remote, immediate) = match work.verb {
            Verb::Send => (IBV_WR_SEND, None, 0),
            Verb::Write(to) => (IBV_WR_RDMA_WRITE, Some(to), 0),
            Verb::WriteImmediate(to, number) => (IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), number),
            Verb::Read(from) => (IBV_WR_RDMA_READ, Some(from), 0),
        };
        (request.wr_id, request.opcode, request.num_sge) = (work.id, opcode, spans(span));
        request.imm_data = immediate.to_be();
        if work.signalled {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        if opcode != IBV_WR_RDMA_READ && (1..=self.inline).contains(&span.length) {
            request.send_flags |= IBV_SEND_INLINE;
        }
        if let Some((handle, number)) = &self.destination {
            request.wr.ud = Datagram {
                ah: handle.raw(),
                remote_qpn: *number,
                remote_qkey: QUEUE_KEY,
            };
        } else if let Some(Remote { address, key }) = remote {
            request.wr.rdma = Rdma {
                remote_addr: address,
                rkey: key,
            };
        }
        request
    }

    #[inline]
    pub fn post_receives<'a>(
        &mut self,
        batch: impl Iterator<Item = (u64, Span<'a>)>,
    ) -> Result<()> {
        let post = self.queue.device.operations().post_recv;
        // SAFETY: the pair is live.
        unsafe { self.receives.receive(post, self.pair.raw(), batch) }
    }
}

impl Drop for QueuePair {
    /// An attached queue pair cannot be destroyed.
    fn drop(&mut self) {
        if let Some(group) = &self.group {
            // SAFETY: the pair is live.
            unsafe { (self.queue.device.library.ibv_detach_mcast)(self.pair.raw(), group, 0) };
        }
    }
}

fn address_vector(route: &Route) -> ibv_ah_attr {
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid {
                raw: route.gid.octets(),
            },
            flow_label: 0,
            sgid_index: route.ours.index,
            // On RoCE v2 this is the packet's time to live.
            hop_limit: 64,
            traffic_class: route.traffic_class,
        },
        dlid: route.lid,
        sl: route.service_level,
        src_path_bits: 0,
        static_rate: 0,
        is_global: route.is_global.into(),
        port_num: route.port,
    }
}
