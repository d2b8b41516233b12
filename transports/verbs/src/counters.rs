//! The counters of trouble that each driver has in a port's directory in sysfs.
//!
//! Only what a sound link never does counts as `Errors`. A counter that congestion or a failing
//! peer can raise too is `Retries`: evidence for a fault, but none by itself.

use kernel_sim::transport::inventory::Counter::{self, Errors, Retries};

/// A port has those of its own driver. The names are from Linux's `drivers/infiniband`.
pub const COUNTERS: &[(&str, Counter)] = &[
    // InfiniBand's own, in core/sysfs.c.
    ("counters/symbol_error", Errors(16)),
    ("counters/port_rcv_errors", Errors(16)),
    ("counters/link_error_recovery", Errors(8)),
    ("counters/link_downed", Errors(8)),
    ("counters/local_link_integrity_errors", Errors(4)),
    ("counters/excessive_buffer_overrun_errors", Errors(4)),
    ("counters/port_xmit_discards", Retries),
    ("counters/port_rcv_remote_physical_errors", Retries),
    // hw/mlx5/counters.c. Later versions of bnxt_re use some of these names too.
    ("hw_counters/rx_icrc_encapsulated", Errors(64)),
    ("hw_counters/packet_seq_err", Retries),
    ("hw_counters/out_of_sequence", Retries),
    ("hw_counters/out_of_buffer", Retries),
    ("hw_counters/duplicate_request", Retries),
    ("hw_counters/implied_nak_seq_err", Retries),
    ("hw_counters/local_ack_timeout_err", Retries),
    ("hw_counters/roce_adp_retrans", Retries),
    ("hw_counters/req_transport_retries_exceeded", Retries),
    // hw/bnxt_re/hw_counters.c
    ("hw_counters/res_rx_pci_err", Errors(64)),
    ("hw_counters/res_tx_pci_err", Errors(64)),
    ("hw_counters/rx_roce_errors", Retries),
    ("hw_counters/tx_roce_errors", Retries),
    ("hw_counters/rx_roce_discards", Retries),
    ("hw_counters/tx_roce_discards", Retries),
    ("hw_counters/to_retransmits", Retries),
    ("hw_counters/seq_err_naks_rcvd", Retries),
    ("hw_counters/max_retry_exceeded", Retries),
    ("hw_counters/oos_drop_count", Retries),
    ("hw_counters/dup_req", Retries),
    // hw/irdma/verbs.c. The names with spaces, and RTO, come with its third generation.
    ("hw_counters/CRC errors", Errors(64)),
    ("hw_counters/Nak Sequence Error", Retries),
    ("hw_counters/Rcvd Out of order packets", Retries),
    ("hw_counters/RTO", Retries),
    ("hw_counters/RetransSegs", Retries),
    ("hw_counters/tcpRetransSegs", Retries),
    ("hw_counters/ip4InDiscards", Retries),
    ("hw_counters/ip6InDiscards", Retries),
    ("hw_counters/ip4InTruncatedPkts", Retries),
    ("hw_counters/ip6InTruncatedPkts", Retries),
    // hw/efa/efa_verbs.c
    ("hw_counters/rx_drops", Retries),
    ("hw_counters/retrans_pkts", Retries),
    ("hw_counters/retrans_timeout_events", Retries),
    ("hw_counters/unresponsive_remote_events", Retries),
    ("hw_counters/impaired_remote_conn_events", Retries),
    // hw/hns/hns_roce_main.c
    ("hw_counters/rx_err_pkt", Retries),
    ("hw_counters/tx_err_pkt", Retries),
    // sw/rxe/rxe_hw_counters.c
    ("hw_counters/link_downed", Errors(64)),
    ("hw_counters/completer_retry_err", Retries),
    ("hw_counters/out_of_seq_request", Retries),
    ("hw_counters/rcvd_seq_err", Retries),
    ("hw_counters/retry_exceeded_err", Retries),
];
