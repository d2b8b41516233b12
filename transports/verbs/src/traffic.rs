//! A port's loss, from its driver's counters in sysfs. They cover all of the port's queue pairs.

use kernel_sim::transport::Traffic;
use kernel_sim::transport::inventory::read_sysfs;

/// None if the driver's counters are not known here.
///
/// A responder answers each gap in the packets' sequence with one NAK, so the NAKs received count
/// the losses in the sending direction alone.
pub fn of(card: &str, port: u8) -> Option<Traffic> {
    let directory = format!("/sys/class/infiniband/{card}/ports/{port}");
    let read = |file: &str| read_sysfs(directory.as_ref(), file)?.parse::<u64>().ok();
    let driver = |name: &str| read(&format!("hw_counters/{name}"));
    let mlx5 = || {
        // Adaptive retransmission has a shorter timer of its own.
        let stalls = driver("local_ack_timeout_err")? + driver("roce_adp_retrans").unwrap_or(0);
        // Later versions of bnxt_re have taken mlx5's names, apart from this one.
        let packets = driver("tx_pkts").or_else(|| read("counters/port_xmit_packets"))?;
        Some((packets, driver("packet_seq_err")?, stalls))
    };
    let bnxt_re = || {
        let stalls = driver("to_retransmits")?;
        Some((driver("tx_pkts")?, driver("seq_err_naks_rcvd")?, stalls))
    };
    let rxe = || {
        // It counts the retries after a NAK and after a timeout together.
        let (lost, retries) = (driver("rcvd_seq_err")?, driver("completer_retry_err")?);
        Some((driver("sent_pkts")?, lost, retries.saturating_sub(lost)))
    };
    let (packets, lost, stalls) = mlx5().or_else(bnxt_re).or_else(rxe)?;
    Some(Traffic {
        packets,
        lost,
        retransmissions: lost + stalls,
        stalls,
    })
}
