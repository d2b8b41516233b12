//! Queue pairs: making them, connecting them and posting to them.
#![allow(unsafe_code)]

use super::abi::*;
use super::chain::{Chain, receive};
use super::completion::CompletionQueue;
use super::library::{Handle, check, zeroed};
use super::memory::Remote;
use super::site::{Route, Site};
use super::{Error, Result};
use kernel_sim::queue_pair::{Service, Settings};
use kernel_sim::transport::AtomicOp;
use kernel_sim::wait;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

/// No verb tells a card's inline limit, so these are tried in turn after the preferred size.
const INLINE_SIZES: [u32; 4] = [220, 96, 32, 0];
/// Admits our datagrams. It is perftest's, and the top bit, which needs privilege, is clear.
const QUEUE_KEY: u32 = 0x1111_1111;
/// The most that the field holds.
const RETRIES: u8 = 7;
/// Means for ever: a peer that has no receive posted may only be computing.
const NOT_READY_RETRIES: u8 = 7;
/// Means 0.64 ms.
pub const NOT_READY_PAUSE: u8 = 12;
/// The queue pair number of every multicast group.
pub const MULTICAST: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub enum Verb {
    Send,
    SendImmediate(u32),
    Write(Remote),
    WriteImmediate(Remote, u32),
    Read(Remote),
    Atomic(Remote, AtomicOp),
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
    /// UD only: the key that admits datagrams, here and there.
    pub queue_key: u32,
    /// The multicast group that it is attached to, and its LID.
    group: Option<(ibv_gid, u16)>,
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
        shared: Option<&Handle<c_void>>,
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
            None => {
                let preferred = settings.preferred_inline;
                let smaller = INLINE_SIZES.into_iter().filter(|&it| it < preferred);
                smaller.fold(create(preferred), |made, less| {
                    made.or_else(|_| create(less))
                })
            }
        }?;
        let mut change = zeroed!(ibv_qp_attr);
        (change.port_num, change.pkey_index, change.qkey) = (site.port, site.partition, QUEUE_KEY);
        // Each region's own rights decide what the peer may do.
        let (mask, access) = match settings.service {
            Service::Rc => (
                IBV_QP_ACCESS_FLAGS,
                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | site.device.atomic_access(),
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
        shared: Option<&Handle<c_void>>,
        settings: &Settings,
        inline: u32,
    ) -> Result<Self> {
        let (device, service) = (&queue.device, settings.service);
        let mut wanted = ibv_qp_init_attr {
            qp_context: null_mut(),
            send_cq: queue.queue.raw(),
            recv_cq: queue.queue.raw(),
            srq: shared.map_or(null_mut(), Handle::raw),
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
            queue_key: QUEUE_KEY,
            group: None,
            // Most cards round the size up, and hns lowers it without an error.
            inline: inline.min(wanted.cap.max_inline_data),
            sends: Chain(Vec::new()),
            receives: Chain(Vec::new()),
            queue: queue.clone(),
        })
    }

    pub fn modify(&self, what: &str, state: u32, mut change: ibv_qp_attr, mask: u32) -> Result<()> {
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
        self.connect_with_reads(route, number, settings, settings.reads)
    }

    /// As [`connect`](Self::connect), to a peer that serves only so many `reads` at once.
    pub fn connect_with_reads(
        &mut self,
        route: &Route,
        number: u32,
        settings: &Settings,
        reads: u8,
    ) -> Result<()> {
        let mut change = zeroed!(ibv_qp_attr);
        change.ah_attr = route.to_peer();
        change.path_mtu = IBV_MTU_256 + (settings.mtu / 256).ilog2();
        change.dest_qp_num = number;
        [change.sq_psn, change.rq_psn] = route.first_packets;
        change.max_rd_atomic = settings.reads.min(reads);
        change.max_dest_rd_atomic = settings.reads;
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
            self.create_destination(&what, change.ah_attr, number)?;
        }
        self.modify(&what, IBV_QPS_RTR, change, to_receive)?;
        self.modify(
            "make a queue pair ready to send",
            IBV_QPS_RTS,
            change,
            to_send | IBV_QP_SQ_PSN,
        )
    }

    fn create_destination(
        &mut self,
        what: &str,
        mut vector: ibv_ah_attr,
        number: u32,
    ) -> Result<()> {
        let device = &self.queue.device;
        // SAFETY: the domain outlives the handle.
        let handle = unsafe {
            let handle = (device.library.ibv_create_ah)(device.domain.raw(), &mut vector);
            Handle::new(what, handle, device.library.ibv_destroy_ah)?
        };
        self.destination = Some((handle, number));
        Ok(())
    }

    /// Has a UD queue pair that rdma_cm connected send along `vector`, to queue pair `number`.
    pub fn address_datagrams(&mut self, vector: ibv_ah_attr, number: u32) -> Result<()> {
        self.create_destination("address the peer's datagrams", vector, number)
    }

    pub fn has_destination(&self) -> bool {
        self.destination.is_some()
    }

    /// Sends our number in an empty datagram, from which a stock perftest learns the way back. It
    /// must be the only work on the completion queue.
    pub fn announce(&mut self, limit: Duration) -> Result<()> {
        let work = Work {
            id: 0,
            verb: Verb::SendImmediate(self.number()),
            local: zeroed!(ibv_sge),
            signalled: true,
        };
        let outcome = self.complete_empty(work, limit);
        outcome.unwrap_or_else(|| Error::refuse("the card sends no datagram"))
    }

    /// Posts `work` of no bytes, and waits up to `limit` for its outcome. It must be the only work
    /// on the completion queue.
    pub fn complete_empty(&mut self, work: Work, limit: Duration) -> Option<Result<()>> {
        assert_eq!(work.local.length, 0);
        // SAFETY: it names no bytes.
        if let failure @ Err(_) = unsafe { self.post([work].into_iter()) } {
            return Some(failure);
        }
        let mut entries = Vec::new();
        wait::retry(limit, || match self.queue.poll(&mut entries) {
            Ok(()) => entries.first().map(|entry| self.queue.outcome(entry)),
            failure => Some(failure),
        })
    }

    /// Takes the datagrams of a multicast group too. On RoCE its LID is 0.
    pub fn attach(&mut self, group: ibv_gid, lid: u16) -> Result<()> {
        let attach = self.queue.device.library.ibv_attach_mcast;
        // SAFETY: the pair is live.
        let status = unsafe { attach(self.pair.raw(), &group, lid) };
        check("join a multicast group", status).map(|()| self.group = Some((group, lid)))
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
        let datagram = |(handle, number): &(Handle<c_void>, u32)| Datagram {
            ah: handle.raw(),
            remote_qpn: *number,
            remote_qkey: self.queue_key,
        };
        let (inline, destination) = (self.inline, self.destination.as_ref().map(datagram));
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
    fn request(&self, inline: u32, destination: Option<Datagram>) -> ibv_send_wr {
        let mut request = zeroed!(ibv_send_wr);
        let (opcode, remote, immediate) = match self.verb {
            Verb::Send => (IBV_WR_SEND, None, 0),
            Verb::SendImmediate(number) => (IBV_WR_SEND_WITH_IMM, None, number),
            Verb::Write(to) => (IBV_WR_RDMA_WRITE, Some(to), 0),
            Verb::WriteImmediate(to, number) => (IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), number),
            Verb::Read(from) => (IBV_WR_RDMA_READ, Some(from), 0),
            Verb::Atomic(at, change) => {
                let (opcode, compare_add, swap) = match change {
                    AtomicOp::FetchAdd(addend) => (IBV_WR_ATOMIC_FETCH_AND_ADD, addend, 0),
                    AtomicOp::CompareSwap(old, new) => (IBV_WR_ATOMIC_CMP_AND_SWP, old, new),
                };
                request.wr.atomic = Atomic {
                    remote_addr: at.address,
                    compare_add,
                    swap,
                    rkey: at.key,
                };
                (opcode, None, 0)
            }
        };
        (request.wr_id, request.opcode, request.imm_data) = (self.id, opcode, immediate.to_be());
        if self.signalled {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        let fetches = matches!(self.verb, Verb::Read(_) | Verb::Atomic(..));
        if !fetches && (1..=inline).contains(&self.local.length) {
            request.send_flags |= IBV_SEND_INLINE;
        }
        if let Some(destination) = destination {
            request.wr.ud = destination;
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
        if let Some((group, lid)) = &self.group {
            // SAFETY: the pair is live.
            unsafe { (self.queue.device.library.ibv_detach_mcast)(self.pair.raw(), group, *lid) };
        }
    }
}
