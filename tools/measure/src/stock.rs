//! The bytes that a stock perftest exchanges with its other end. Those that it sends may be junk.
//!
//! After the version come the sizes of a page and of a cache line, the MTU, an [`Endpoint`] for each
//! queue pair, and in bandwidth tests a report. The first endpoint also serves as every barrier.

use crate::rate::{Flow, Span};
use itertools::Itertools;
use kernel_sim::queue_pair::Endpoint;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::time::Duration;

/// The length of an endpoint as text, with its final zero byte: without a GID, and with one.
pub(crate) const TEXT_BYTES: [usize; 2] = [59, 108];
/// The length of an endpoint as the C structure that travels over rdma_cm.
const BINARY_BYTES: usize = 56;
/// From this version that structure has one more address, of no use to us, just before the GID.
const WIDE_FROM: f64 = 6.29;
const EXTRA: Range<usize> = 32..40;

/// What is known of a stock perftest at the other end.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The version that it announced, such as `6.06`.
    pub version: String,
    /// Whether the control channel is rdma_cm's, on which endpoints are binary.
    pub(crate) is_binary: bool,
    /// Its short messages cycle through this many bytes of our buffer.
    pub(crate) cycle_bytes: usize,
    /// How long it may be silent when something is due from it.
    pub(crate) patience: Duration,
    /// Our first endpoint.
    pub(crate) barrier: Endpoint,
}

impl Peer {
    pub(crate) fn is_older_than(&self, version: f64) -> bool {
        self.version.parse().is_ok_and(|it: f64| it < version)
    }

    /// An endpoint as this version's C structure.
    pub(crate) fn encode_binary(&self, endpoint: &Endpoint) -> Vec<u8> {
        let mut message = encode_binary(endpoint);
        if !self.is_older_than(WIDE_FROM) {
            message.splice(EXTRA.start..EXTRA.start, EXTRA.map(|_| 0));
        }
        message
    }

    pub(crate) fn decode_binary(&self, message: &[u8]) -> Option<Endpoint> {
        match self.is_older_than(WIDE_FROM) {
            true => decode_binary(message),
            false => {
                decode_binary(&[message.get(..EXTRA.start)?, message.get(EXTRA.end..)?].concat())
            }
        }
    }

    /// One that has only announced its `version`.
    pub fn new(version: String, is_binary: bool, patience: Duration) -> Self {
        Self {
            version,
            is_binary,
            cycle_bytes: 0,
            patience,
            barrier: Endpoint::default(),
        }
    }
}

/// The version in the first message, if that is a stock perftest's.
pub fn version(message: &[u8; 16]) -> Option<String> {
    let text = message.split(|&byte| byte == 0).next()?;
    let (major, minor) = str::from_utf8(text).ok()?.split_once('.')?;
    let is_number = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(major) && is_number(minor)).then(|| format!("{major}.{minor}"))
}

/// The MTU's number in verbs, as one digit.
pub(crate) fn encode_mtu(bytes: u32) -> [u8; 2] {
    [b'1' + (bytes.min(4096) / 256).ilog2() as u8, 0]
}

pub(crate) fn decode_mtu(message: &[u8]) -> Option<u32> {
    match message {
        [digit @ b'1'..=b'5', 0] => Some(256 << (digit - b'1')),
        _ => None,
    }
}

/// An endpoint as a line of hexadecimal fields. The last is an SRQ's number, which only XRC has.
pub fn encode_text(it: &Endpoint) -> String {
    let fields = format!(
        "{:04x}:{:04x}:{:06x}:{:06x}:{:08x}:{:016x}",
        it.lid, it.reads, it.number, it.first_packet, it.key, it.address
    );
    match it.gid {
        Some(gid) => format!(
            "{fields}:{:02x}:00000000:\0",
            gid.octets().iter().format(":")
        ),
        None => format!("{fields}:00000000\0"),
    }
}

/// Reads what [`encode_text`] writes.
pub fn decode_text(message: &[u8]) -> Option<Endpoint> {
    let text = str::from_utf8(message).ok()?.strip_suffix('\0')?;
    let fields = text.trim_end_matches(':').split(':');
    let fields: Vec<_> =
        (fields.map(|it| u64::from_str_radix(it, 16).ok())).collect::<Option<_>>()?;
    let (&numbers, rest) = fields.split_first_chunk()?;
    let gid = match rest.split_last()?.1 {
        [] => None,
        gid => {
            let octets: Vec<u8> =
                (gid.iter().map(|&it| it.try_into().ok())).collect::<Option<_>>()?;
            Some(<[u8; 16]>::try_from(octets).ok()?.into())
        }
    };
    endpoint(numbers, gid)
}

fn encode_binary(it: &Endpoint) -> Vec<u8> {
    // The last is padding.
    let words = [
        it.lid.into(),
        it.reads.into(),
        it.number,
        it.first_packet,
        it.key,
        0,
    ];
    let gid = it.gid.unwrap_or(Ipv6Addr::UNSPECIFIED).octets();
    let (srq, gid_index) = (0i32, if it.gid.is_some() { 0 } else { -1 });
    [
        words.map(u32::to_be_bytes).as_flattened(),
        &it.address.to_be_bytes(),
        &gid,
        [srq, gid_index].map(i32::to_be_bytes).as_flattened(),
    ]
    .concat()
}

fn decode_binary(message: &[u8]) -> Option<Endpoint> {
    let message: &[u8; BINARY_BYTES] = message.try_into().ok()?;
    let word = |index: usize| u64::from(u32::from_be_bytes(message.as_chunks().0[index]));
    let gid = Ipv6Addr::from(message.as_chunks::<16>().0[2]);
    let address = word(6) << 32 | word(7);
    let numbers = [word(0), word(1), word(2), word(3), word(4), address];
    endpoint(numbers, Some(gid).filter(|it| !it.is_unspecified()))
}

fn endpoint(numbers: [u64; 6], gid: Option<Ipv6Addr>) -> Option<Endpoint> {
    let [lid, reads, number, first_packet, key, address] = numbers;
    let in_24_bits = |it: u64| (it < 1 << 24).then_some(it as u32);
    Some(Endpoint {
        lid: lid.try_into().ok()?,
        gid,
        number: in_24_bits(number)?,
        first_packet: in_24_bits(first_packet)?,
        reads: reads.try_into().unwrap_or(u8::MAX),
        key: key.try_into().ok()?,
        address,
    })
}

/// One direction's row: the size, the iterations, and the bits of three floating-point numbers: the
/// peak, the average and the millions of messages a second. Each is a message of its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Report(pub [u64; 5]);

impl Report {
    /// Bandwidths count in `unit` bytes a second.
    pub fn new(size: usize, flow: Flow, unit: f64) -> Self {
        let (rate, peak) = (flow.span.rate(), flow.peak.map_or(0.0, Span::rate));
        let each = size as f64 / unit;
        let [peak, average, rate] = [peak * each, rate * each, rate / 1e6].map(f64::to_bits);
        Self([size as u64, flow.span.messages, peak, average, rate])
    }

    /// The size and the flow. They come from the message rate, since the sender's unit is unknown.
    pub fn flow(self) -> Option<(usize, Flow)> {
        let Self([size, messages, rates @ ..]) = self;
        let [peak, average, millions] = rates.map(f64::from_bits);
        let span = |millions: f64| {
            let ns = (messages as f64 * 1e3 / millions).round();
            (1.0..1e18).contains(&ns).then_some(Span {
                messages,
                ns: ns as u64,
            })
        };
        let flow = Flow {
            span: span(millions)?,
            peak: span(millions * peak / average),
            sent: messages,
            ..Flow::default()
        };
        (1..=1 << 31)
            .contains(&size)
            .then_some((size as usize, flow))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_survives_each_form_at_its_length() {
        let mut endpoint = Endpoint {
            lid: 0x12,
            gid: None,
            number: 0xab_cdef,
            first_packet: 7,
            reads: 16,
            key: 0x8000_0001,
            address: 0x7f12_3456_789a,
        };
        let text = "0012:0010:abcdef:000007:80000001:00007f123456789a:00000000\0";
        assert_eq!(encode_text(&endpoint), text);
        for len in TEXT_BYTES {
            let text = encode_text(&endpoint);
            assert_eq!(
                (text.len(), decode_text(text.as_bytes())),
                (len, Some(endpoint))
            );
            for (version, len) in [("6.06", 56), ("6.29", 64)] {
                let peer = Peer::new(version.into(), true, Duration::ZERO);
                let bytes = peer.encode_binary(&endpoint);
                assert_eq!(
                    (bytes.len(), peer.decode_binary(&bytes)),
                    (len, Some(endpoint))
                );
            }
            endpoint.gid = "::ffff:192.0.2.1".parse().ok();
        }
        for (good, bad) in [
            ("abcdef", "1abcdef"),
            ("0012", "zz"),
            ("\0", ":0\0"),
            ("\0", ""),
        ] {
            assert_eq!(
                decode_text(text.replace(good, bad).as_bytes()),
                None,
                "{bad}"
            );
        }
    }

    #[test]
    fn a_report_means_the_same_in_any_unit_and_must_have_a_rate() {
        let [span, peak] = [4_000_000, 1_000_000].map(|ns| Span { messages: 500, ns });
        let flow = Flow {
            span,
            peak: Some(peak),
            ..Flow::default()
        };
        for unit in [1e9 / 8.0, 1048576.0] {
            let (size, read) = Report::new(64, flow, unit).flow().unwrap();
            assert_eq!((size, read.span, read.peak), (64, span, Some(peak)));
        }
        for rate in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e-300] {
            assert!(Report([64, 500, 0, 0, rate.to_bits()]).flow().is_none());
        }
    }
}
