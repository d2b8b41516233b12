//! What we use of libfabric's headers, under the C names. It is the same in 1.17 and 2.x.
//!
//! `tests/ofi/layout.rs` has a C compiler check it all. A field that begins with an underscore
//! stands for some that we never touch.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_int, c_void};

/// We allocate the structures whose size is `>=` the header's. The library allocates the others.
macro_rules! declare {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident $relation:tt { $($field:ident: $type:ty),* $(,)? })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(#[repr(C)] #[derive(Clone, Copy)] pub struct $name { $(pub $field: $type),* })*

        /// C expressions that must be true.
        #[cfg(test)]
        pub fn claims() -> Vec<String> {
            let mut claims = vec![$(format!("{} == {}ULL", stringify!($constant), $constant)),*];
            $(
                let (name, relation) = (stringify!($name), stringify!($relation));
                claims.push(format!("{} {relation} sizeof(struct {name})", size_of::<$name>()));
                $(let field = stringify!($field).trim_start_matches("r#");
                if !field.starts_with('_') {
                    let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$type>());
                    claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
                    claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
                })*
            )*
            claims
        }
    };
}

pub type Opaque = *mut c_void;
/// Any object: each begins with a `fid`.
pub type Fid = *mut fid;
type Open<A> = unsafe extern "C" fn(Fid, *mut A, *mut Fid, Opaque) -> c_int;
type Post = unsafe extern "C" fn(Fid, *const u8, usize, Opaque, u64, Opaque) -> isize;
type Read = unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize;
type Register =
    unsafe extern "C" fn(Fid, *const u8, usize, u64, u64, u64, u64, *mut Fid, Opaque) -> c_int;

declare! {
    const FI_MSG: u64 = 1 << 1;
    const FI_RMA: u64 = 1 << 2;
    const FI_READ: u64 = 1 << 8;
    const FI_RECV: u64 = 1 << 10;
    const FI_SEND: u64 = 1 << 11;
    const FI_REMOTE_READ: u64 = 1 << 12;
    const FI_COMPLETION: u64 = 1 << 24;
    const FI_CONTEXT: u64 = 1 << 59;
    const FI_CONTEXT2: u64 = 1 << 52;
    const FI_ORDER_SAS: u64 = 1 << 8;
    const FI_ADDR_UNSPEC: u64 = u64::MAX;
    const FI_MR_LOCAL: c_int = 1 << 2;
    const FI_MR_VIRT_ADDR: c_int = 1 << 4;
    const FI_MR_ALLOCATED: c_int = 1 << 5;
    const FI_MR_PROV_KEY: c_int = 1 << 6;
    const FI_MR_ENDPOINT: c_int = 1 << 9;
    const FI_EP_RDM: u32 = 3;
    const FI_THREAD_DOMAIN: u32 = 3;
    const FI_PROGRESS_MANUAL: u32 = 2;
    const FI_RM_ENABLED: u32 = 2;
    const FI_CQ_FORMAT_MSG: u32 = 2;
    const FI_WAIT_NONE: u32 = 0;
    const FI_WAIT_FD: u32 = 3;
    const FI_LINK_DOWN: u32 = 1;
    const FI_GETWAIT: c_int = 5;
    const FI_ENABLE: c_int = 6;
    const FI_EAGAIN: c_int = libc::EAGAIN;
    const FI_ENODATA: c_int = libc::ENODATA;
    const FI_EAVAIL: c_int = 259;

    struct fi_info <= {
        next: *mut fi_info, caps: u64, mode: u64, _format: u32, _addresses: [usize; 5],
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *mut fid_nic,
    }
    struct fi_tx_attr <= {
        _flags: [u64; 2], op_flags: u64, msg_order: u64, _order: u64, inject_size: usize,
    }
    struct fi_rx_attr <= {
        _flags: [u64; 3], msg_order: u64, _order: u64, _buffered: usize, size: usize,
    }
    struct fi_ep_attr <= { r#type: u32, _protocol: [u32; 2], max_msg_size: usize }
    struct fi_domain_attr <= {
        _domain: Opaque, name: *mut c_char, threading: u32, control_progress: u32,
        data_progress: u32, resource_mgmt: u32, av_type: u32, mr_mode: c_int, mr_key_size: usize,
    }
    struct fi_fabric_attr <= { _fabric: [Opaque; 2], prov_name: *mut c_char }
    struct fid_nic <= { fid: fid, _device: [Opaque; 2], link_attr: *mut fi_link_attr }
    struct fi_link_attr <= { _address: Opaque, mtu: usize, speed: usize, state: u32 }

    struct fid <= { _class: [usize; 2], ops: *const fi_ops }
    struct fi_ops <= {
        _size: usize,
        close: unsafe extern "C" fn(Fid) -> c_int,
        bind: unsafe extern "C" fn(Fid, Fid, u64) -> c_int,
        control: unsafe extern "C" fn(Fid, c_int, Opaque) -> c_int,
    }
    struct fid_fabric <= { fid: fid, ops: *const fi_ops_fabric }
    struct fi_ops_fabric <= {
        _size: usize, domain: Open<fi_info>, _others: [usize; 3],
        trywait: unsafe extern "C" fn(Fid, *mut Fid, c_int) -> c_int,
    }
    struct fid_domain <= { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    struct fi_ops_domain <= {
        _size: usize, av_open: Open<fi_av_attr>, cq_open: Open<fi_cq_attr>, endpoint: Open<fi_info>,
    }
    struct fi_ops_mr <= { _size: usize, reg: Register }
    struct fid_mr <= { fid: fid, mem_desc: Opaque, key: u64 }
    struct fid_av <= { fid: fid, ops: *const fi_ops_av }
    struct fi_ops_av <= {
        _size: usize,
        insert: unsafe extern "C" fn(Fid, *const u8, usize, *mut u64, u64, Opaque) -> c_int,
    }
    struct fid_cq <= { fid: fid, ops: *const fi_ops_cq }
    struct fi_ops_cq <= {
        _size: usize,
        read: unsafe extern "C" fn(Fid, *mut fi_cq_msg_entry, usize) -> isize,
        _readfrom: usize,
        readerr: unsafe extern "C" fn(Fid, *mut fi_cq_err_entry, u64) -> isize,
    }
    struct fid_ep <= {
        fid: fid, _ops: Opaque, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma,
    }
    struct fi_ops_cm <= {
        _others: [usize; 2], getname: unsafe extern "C" fn(Fid, *mut u8, *mut usize) -> c_int,
    }
    struct fi_ops_msg <= {
        _size: usize, recv: Post, _recv: [usize; 2], send: Post, _send: [usize; 2],
        inject: unsafe extern "C" fn(Fid, *const u8, usize, u64) -> isize,
    }
    struct fi_ops_rma <= { _size: usize, read: Read }

    struct fi_av_attr >= { r#type: u32, _bits: c_int, count: usize, _rest: [usize; 3], flags: u64 }
    struct fi_cq_attr >= {
        size: usize, flags: u64, format: u32, wait_obj: u32, _signal: [u32; 2], _rest: [usize; 2],
    }
    struct fi_cq_msg_entry == { op_context: Opaque, flags: u64, len: usize }
    struct fi_cq_err_entry >= {
        op_context: Opaque, flags: u64, _buffer: [usize; 2], _tag: [u64; 2], olen: usize,
        err: c_int, prov_errno: c_int, _data: [usize; 2], _source: u64,
    }
    struct fi_context2 >= { internal: [usize; 8] }
}
