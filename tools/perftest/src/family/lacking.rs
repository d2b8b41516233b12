//! Refusing, by name, what perftest has and devmpi lacks. Clap would guess at a similar name.

use super::Options;
use clap::Args;
use clap::error::{ContextKind, ErrorKind};
use measure::cli::refuse;
use std::ffi::OsString;

/// Those of versions 6.06 to 6.29.
const LONG_OPTIONS: &str = "\
    MGID aes_block_size aes_xts client congest_type connectionless cpu_id cqe_poll credentials_path \
    cuda_mem_type data_enc_key_app_path data_enc_keys_number data_validation data_validation_debug \
    dest_ip dest_mac dest_port disable_dynamic_polling disable_numa dlid dont_xchg_versions \
    encrypt_on_tx ethertype flow_label flows flows_burst force-link gpu_touch hop_limit inline_recv \
    kek_path latency_gap local_ip local_mac local_port log_active_dci_streams log_dci_streams \
    mac_fwd mmap mmap-offset mr_per_qp no_enhanced_reorder no_lock numa_node opencl_platform_id \
    payload_file_path ph pin_cores promiscuous raw_ipv6 raw_mcast recv_post_list remote_ip \
    remote_mac remote_port reply_every report-counters report-per-port retry_count send_with_imm \
    server sig_before sig_offload sniffer source_mac source_port tcp tph_mem typical_pkt_size \
    unsolicited_write use-null-mr use_cuda use_cuda_bus_id use_cuda_dmabuf use_cuda_pcie_mapping \
    use_data_direct use_hl use_ib_dm_dmabuf use_mlu use_mlu_dmabuf use_musa use_musa_bus_id \
    use_musa_dmabuf use_musa_pcie_mapping use_neuron use_neuron_dmabuf use_old_post_send use_ooo \
    use_opencl use_rocm use_rocm_dmabuf use_rss vector vlan_en vlan_pcp wait_destroy write_with_imm";
const SHORT_OPTIONS: &str = "BEGJKLMPWXYZjkv";
const VALUES: [(&str, &[&str]); 2] = [
    ("--connection", &["DC", "XRC", "SRD", "RawEth"]),
    ("--rate_limit_type", &["HW", "PP"]),
];
const TESTS: [&str; 4] = [
    "raw_ethernet_bw",
    "raw_ethernet_lat",
    "raw_ethernet_burst_lat",
    "raw_ethernet_fs_rate",
];

pub fn refuse_test(name: &str) {
    if TESTS.contains(&name) {
        refuse(format_args!("{name} is a perftest test that devmpi lacks"));
    }
}

/// `line` begins with the test's name. Any other fault in it is left to the real parse.
pub fn refuse_options(line: &[OsString]) {
    let Err(error) = Options::augment_args(clap::Command::new("test")).try_get_matches_from(line)
    else {
        return;
    };
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, value) = (
        context(ContextKind::InvalidArg),
        context(ContextKind::InvalidValue),
    );
    let option = argument.split([' ', '=']).next().unwrap_or_default();
    let is_lacking = match (
        error.kind(),
        option.strip_prefix("--"),
        option.strip_prefix('-'),
    ) {
        (ErrorKind::UnknownArgument, Some(long), _) => is_lacking_long(long),
        (ErrorKind::UnknownArgument, None, Some(short)) => SHORT_OPTIONS.contains(short),
        (ErrorKind::InvalidValue, ..) => VALUES.iter().any(|(name, values)| {
            *name == option && values.iter().any(|it| it.eq_ignore_ascii_case(&value))
        }),
        _ => false,
    };
    if is_lacking {
        let name = format!("{option} {value}");
        refuse(format_args!(
            "{} is a perftest option that devmpi lacks",
            name.trim_end()
        ));
    }
}

/// Whether `name` is, or abbreviates, an option that we lack and none that we have.
fn is_lacking_long(name: &str) -> bool {
    let ours = Options::augment_args(clap::Command::new("test"));
    let mut ours = ours.get_arguments().filter_map(clap::Arg::get_long);
    LONG_OPTIONS.split(' ').any(|it| it.starts_with(name)) && !ours.any(|it| it.starts_with(name))
}
