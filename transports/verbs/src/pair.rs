//! Queue pairs: making them, connecting them and posting to them.
#![allow(unsafe_code)]

use super::abi::*;
use super::chain::{Chain, receive};
use super::completion::CompletionQueue;
use super::library::{Handle, check, zeroed};
use super::memory::Remote;
use super::pool::Pool;
use super::site::{Route, Site};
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

pub struct Work {
    pub id: u64,
    pub verb: Verb,
    pub local: ibv_sge,
    pub signalled: bool,
}

pub struct QueuePair {
    pair: Handle<ibv_qp>,
    /// UD only: the address handle and the queue pair that sends go to.
    destination: Option<(Handle<c_void>, u32)>,
    group: Option<ibv_gid>,
    /// Sends and writes of at most this many bytes are posted inline.
    pub inline: u32,
    sends: Chain<ibv_send_wr>,
    receives: Chain<ibv_recv_wr>,
    queue: Arc<CompletionQueue>,
}

impl QueuePair {
    /// Makes a queue pair at `site` that takes posted receives, and no packets yet.
    pub fn new(
        queue: &Arc<CompletionQueue>,
        shared: Option<&Pool>,
        site: &Site,
        settings: &Settings,
    ) -> Result<Self> {
        let create = |inline| Self::create(queue, shared, settings, inline);
        let pair = match settings.inline {
            Some(inline) => match create(inline) {
                Ok(pair) if pair.inline == inline => Ok(pair),
                Ok(pair) => Error::refuse(format!(
                    "the card cannot send {inline} bytes inline: its most is {}",
                    pair.inline
                )),
                Err(error) => Err(match create(0) {
                    Ok(_) => Error(format!("the card cannot send {inline} bytes inline")),
                    Err(_) => error,
                }),
            },
            None => (INLINE_SIZES[1..].iter()).fold(create(INLINE_SIZES[0]), |made, &less| {
                made.or_else(|_| create(less))
            }),
        }?;
        let mut change = zeroed!(ibv_qp_attr);
        (change.port_num, change.pkey_index, change.qkey) = (site.port, site.partition, QUEUE_KEY);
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
        shared: Option<&Pool>,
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
            // Most cards round the size up, and hns lowers it without an error.
            inline: inline.min(wanted.cap.max_inline_data),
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

    /// Joins the peer's queue pair `number`. It must have done likewise before we post work.
    pub fn connect(&mut self, route: &Route, number: u32, settings: &Settings) -> Result<()> {
        let mut change = zeroed!(ibv_qp_attr);
        change.ah_attr = route.vector;
        change.ah_attr.grh.dgid.raw = route.gid.octets();
        change.path_mtu = IBV_MTU_256 + (settings.mtu / 256).ilog2();
        change.dest_qp_num = number;
        [change.sq_psn, change.rq_psn] = route.first_packets;
        (change.max_rd_atomic, change.max_dest_rd_atomic) = (settings.reads, settings.reads);
        (change.timeout, change.retry_cnt) = (settings.timeout, RETRIES);
        (change.min_rnr_timer, change.rnr_retry) = (NOT_READY_PAUSE, NOT_READY_RETRIES);
        // Each service needs exactly the attributes that ibv_modify_qp(3) lists for it.
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let (to_receive, to_send) = match settings.service {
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
        if settings.service == Service::Ud {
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
        let raw = group.octets();
        let (group, attach) = (ibv_gid { raw }, self.queue.device.library.ibv_attach_mcast);
        // SAFETY: the pair is live.
        let status = unsafe { attach(self.pair.raw(), &group, 0) };
        check("join a multicast group", status).map(|()| self.group = Some(group))
    }

    /// Makes all outstanding work complete, with an error.
    pub fn stop(&self) {
        // A card that refuses this is gone, and its work with it.
        let _ = self.modify("stop", IBV_QPS_ERR, zeroed!(ibv_qp_attr), 0);
    }

    /// Posts a batch with one doorbell.
    ///
    /// # Safety
    /// Until work completes or the pair is destroyed, its bytes stay allocated and registered, and
    /// no slice covers those that a read fills.
    #[inline]
    pub unsafe fn post(&mut self, batch: impl Iterator<Item = Work>) -> Result<()> {
        let (inline, destination) = (self.inline, &self.destination);
        let batch = batch.map(|work| (work.request(inline, destination), work.local));
        let post = self.queue.device.operations().post_send;
        // SAFETY: the pair is live, and the caller promises the rest.
        unsafe { self.sends.post(post, self.pair.raw(), batch) }
    }

    /// # Safety
    /// As for the reads of [`post`](Self::post).
    #[inline]
    pub unsafe fn post_receives(
        &mut self,
        batch: impl Iterator<Item = (u64, ibv_sge)>,
    ) -> Result<()> {
        let post = self.queue.device.operations().post_recv;
        let batch = batch.map(|(id, span)| receive(id, span));
        // SAFETY: as in `post`.
        unsafe { self.receives.post(post, self.pair.raw(), batch) }
    }
}

impl Work {
    #[inline]
    fn request(&self, inline: u32, destination: &Option<(Handle<c_void>, u32)>) -> ibv_send_wr {
        let mut request = zeroed!(ibv_send_wr);
        let (opcode, remote, immediate) = match self.verb {
            Verb::Send => (IBV_WR_SEND, None, 0),
            Verb::Write(to) => (IBV_WR_RDMA_WRITE, Some(to), 0),
            Verb::WriteImmediate(to, number) => (IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), number),
            Verb::Read(from) => (IBV_WR_RDMA_READ, Some(from), 0),
        };
        (request.wr_id, request.opcode, request.imm_data) = (self.id, opcode, immediate.to_be());
        if self.signalled {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        if opcode != IBV_WR_RDMA_READ && (1..=inline).contains(&self.local.length) {
            request.send_flags |= IBV_SEND_INLINE;
        }
        if let Some((handle, number)) = destination {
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
