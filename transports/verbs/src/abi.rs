//! The structures and constants of `<infiniband/verbs.h>` and `<rdma/rdma_cma.h>` that we use, under
//! their C names.
//!
//! `tests/verbs/layout.rs` has a C compiler check each against the installed header. A field that
//! begins with an underscore stands for some that we never touch.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_int, c_void};

/// Declares C structures. We allocate a `whole` one; the library allocates a `prefix`.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] #[derive(Clone, Copy)] pub struct $name { $(pub $field: $type),* })*

        /// Each structure's extent, name and size.
        #[cfg(test)]
        pub const STRUCTURES: &[(&str, &str, usize)] =
            &[$((stringify!($extent), stringify!($name), size_of::<$name>())),*];

        /// Each field's structure, name, offset and size.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] = &[$($((
            stringify!($name), stringify!($field),
            std::mem::offset_of!($name, $field), size_of::<$type>(),
        )),*),*];
    };
}

macro_rules! constants {
    ($($name:ident = $value:expr),* $(,)?) => {
        $(pub const $name: u32 = $value;)*

        /// Each constant's name and value.
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

pub type Opaque = *mut c_void;
pub type Post<Q, W> = unsafe extern "C" fn(*mut Q, *mut W, *mut *mut W) -> c_int;

#[repr(C)]
#[derive(Clone, Copy)]
pub union ibv_gid {
    pub raw: [u8; 16],
    _global: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rdma {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Datagram {
    pub ah: Opaque,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union EventParameters {
    pub conn: rdma_conn_param,
    pub ud: rdma_ud_param,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Target {
    pub rdma: Rdma,
    pub ud: Datagram,
    pub atomic: Atomic,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct WindowBinding(Opaque, u32, Opaque, [u64; 3]);

structures! {
    prefix ibv_device {
        _ops: [Opaque; 2], node_type: u32, transport_type: u32, name: [u8; 64], dev_name: [u8; 64],
        dev_path: [u8; 256], ibdev_path: [u8; 256],
    }
    prefix ibv_context { device: Opaque, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int }
    whole ibv_async_event { element: *mut ibv_qp, event_type: u32 }
    whole ibv_context_ops {
        _before_poll_cq: [Opaque; 11],
        poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
        req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
        _before_post_srq_recv: [Opaque; 7],
        post_srq_recv: Post<c_void, ibv_recv_wr>,
        _before_post_send: [Opaque; 4],
        post_send: Post<ibv_qp, ibv_send_wr>,
        post_recv: Post<ibv_qp, ibv_recv_wr>,
        _rest: [Opaque; 5],
    }
    whole ibv_device_attr {
        fw_ver: [u8; 64], _guids_and_sizes: [u64; 4], _ids: [u32; 3], max_qp: u32, max_qp_wr: u32,
        _before_max_cqe: [u32; 4], max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32,
        _before_init: [u32; 2], max_qp_init_rd_atom: u32, _before_atomic_cap: u32,
        atomic_cap: u32, _before_max_srq: [u32; 11], max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    // The exported `ibv_query_port` fills only this much, however the structure grows.
    prefix ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32,
        max_msg_sz: u32, _counters: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16,
        _before_link_layer: [u8; 8], link_layer: u8, flags: u8, port_cap_flags2: u16,
    }
    whole ibv_gid_entry {
        gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32,
    }
    prefix ibv_mr {
        context: Opaque, pd: Opaque, addr: Opaque, length: usize, handle: u32, lkey: u32, rkey: u32,
    }
    prefix ibv_comp_channel { context: Opaque, fd: c_int }
    prefix ibv_cq { _owners: [Opaque; 3], handle: u32, cqe: u32 }
    prefix ibv_qp { _owners: [Opaque; 6], handle: u32, qp_num: u32 }
    whole ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    whole ibv_srq_init_attr { srq_context: Opaque, attr: ibv_srq_attr }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        qp_context: Opaque, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: Opaque,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }
    whole ibv_global_route {
        dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: Target, qp_type: u32, _bind_mw: WindowBinding,
    }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    whole ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8,
    }
    whole rdma_event_channel { fd: c_int }
    whole rdma_addr { src_storage: [u8; 128], dst_storage: [u8; 128], _gids_and_key: [u64; 5] }
    whole rdma_route { addr: rdma_addr, path_rec: Opaque, num_paths: c_int }
    prefix rdma_cm_id {
        verbs: *mut ibv_context, _owners: [Opaque; 3], route: rdma_route, ps: u32, port_num: u8,
    }
    whole rdma_conn_param {
        private_data: Opaque, private_data_len: u8, responder_resources: u8, initiator_depth: u8,
        flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8, qp_num: u32,
    }
    whole rdma_ud_param {
        private_data: Opaque, private_data_len: u8, ah_attr: ibv_ah_attr, qp_num: u32, qkey: u32,
    }
    whole rdma_cm_event {
        id: *mut rdma_cm_id, listen_id: Opaque, event: u32, status: c_int, param: EventParameters,
    }
}

constants! {
    IBV_PORT_DOWN = 1, IBV_PORT_ACTIVE = 4, IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1,
    IBV_MTU_256 = 1, IBV_GID_TYPE_ROCE_V2 = 2, IBV_TRANSPORT_IWARP = 1, IBV_FORK_UNNEEDED = 2,
    IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
    IBV_ACCESS_REMOTE_ATOMIC = 8, IBV_ACCESS_ON_DEMAND = 1 << 6, IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
    IBV_QPT_RC = 2, IBV_QPT_UC = 3, IBV_QPT_UD = 4,
    IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
    IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4,
    IBV_QP_PORT = 1 << 5, IBV_QP_QKEY = 1 << 6, IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8,
    IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10, IBV_QP_RNR_RETRY = 1 << 11,
    IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13, IBV_QP_MIN_RNR_TIMER = 1 << 15,
    IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17, IBV_QP_DEST_QPN = 1 << 20,
    IBV_WR_RDMA_WRITE = 0, IBV_WR_RDMA_WRITE_WITH_IMM = 1, IBV_WR_SEND = 2, IBV_WR_RDMA_READ = 4,
    IBV_WR_SEND_WITH_IMM = 3, IBV_WR_ATOMIC_CMP_AND_SWP = 5, IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
    IBV_ATOMIC_NONE = 0,
    IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,
    IBV_WC_SUCCESS = 0, IBV_WC_LOC_LEN_ERR = 1, IBV_WC_RETRY_EXC_ERR = 12,
    IBV_WC_RECV = 1 << 7, IBV_WC_WITH_IMM = 2,
    IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2,
    IBV_EVENT_QP_ACCESS_ERR = 3, IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_SRQ_ERR = 14,
    IBV_EVENT_QP_LAST_WQE_REACHED = 16,
    RDMA_PS_TCP = 0x106, RDMA_PS_UDP = 0x111, RDMA_OPTION_ID = 0, RDMA_OPTION_ID_TOS = 0,
    RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
    RDMA_CM_EVENT_CONNECT_REQUEST = 4, RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
    RDMA_CM_EVENT_ESTABLISHED = 9, RDMA_CM_EVENT_MULTICAST_JOIN = 12,
}
