//! A connection's loss, from the kernel's `TCP_INFO`. See tcp(7).
#![allow(unsafe_code)]

use kernel_sim::transport::Traffic;
use socket2::Socket;
use std::os::fd::AsRawFd;

// Byte offsets in `struct tcp_info` of `<linux/tcp.h>`, which only ever grows at its end. The C
// libraries' copies of it stop short of these fields.
const TOTAL_RETRANS: usize = 100;
const DATA_SEGS_OUT: usize = 156;
/// Since Linux 4.19: segments that the peer reported as duplicates.
const DSACK_DUPS: usize = 216;
/// Since Linux 6.7, and of 16 bits. It stays 0 on older kernels.
const TOTAL_RTO_RECOVERIES: usize = 242;
const SIZE: usize = 248;

/// None where the kernel cannot tell a lost segment from a needless retransmission.
pub fn of(socket: &Socket) -> Option<Traffic> {
    let (mut info, mut len) = ([0u8; SIZE], SIZE as libc::socklen_t);
    let (fd, into) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes to `info`, and then their number to `len`.
    let status = unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, into, &raw mut len) };
    let count = |at: usize| Some(u32::from_ne_bytes(*info[at..].first_chunk()?).into());
    let stalls = u16::from_ne_bytes(*info[TOTAL_RTO_RECOVERIES..].first_chunk()?);
    let retransmissions: u64 = count(TOTAL_RETRANS)?;
    (status == 0 && len as usize > DSACK_DUPS).then_some(Traffic {
        packets: count(DATA_SEGS_OUT)?,
        lost: retransmissions.saturating_sub(count(DSACK_DUPS)?),
        retransmissions,
        stalls: stalls.into(),
    })
}
