//! What the user says that every node should have.

use super::finding::{Finding, Level};
use crate::ports::{Port, SHARE_OF_RATE};
use itertools::Itertools;
use kernel_sim::transport::inventory::Pcie;
use measure::cli;
use measure::units::{self, bit_rate};
use measure::words::count;

/// The options.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Expectations, of the cards unless --transport names another")]
pub struct Expectations {
    /// Fail unless this many ports work, with the expected rate and MTU [default: all that are up]
    #[arg(long, value_name = "N", value_parser = cli::count::<usize>)]
    expect_ports: Option<usize>,

    /// The rate that a port must have at least, such as 200Gb/s
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate)]
    expect_rate: Option<f64>,

    /// The MTU that a port must have. A card's is at most 4096, also on RoCE
    #[arg(long, value_name = "BYTES", value_parser = cli::count::<u32>)]
    expect_mtu: Option<u32>,
}

impl Expectations {
    /// How `port` falls short, if it does.
    fn shortfall(&self, port: &Port) -> Option<String> {
        if !port.is_active {
            return Some("is down".into());
        } else if port.problem.is_some() || port.job_problem.is_some() {
            return Some("cannot be used".into());
        }
        let unknown = || "unknown".to_owned();
        let wrong_rate = self.expect_rate.and_then(|expected| {
            let rate = port.nominal_rate.or(port.rate);
            let is_narrow =
                |it: &Pcie| it.is_degraded() && it.now.data_rate() < SHARE_OF_RATE * expected;
            // Decimal fractions of a gigabit need not survive the arithmetic exactly.
            match rate.is_some_and(|rate| rate.round() >= expected.round()) {
                true => port
                    .identity
                    .pcie
                    .filter(is_narrow)
                    .map(|it| format!("has only PCIe {}", it.now)),
                false => Some(format!("has rate {}", rate.map_or_else(unknown, bit_rate))),
            }
        });
        let is_wrong_mtu = self.expect_mtu.is_some_and(|it| port.mtu != Some(it));
        let mtu = port.mtu.map_or_else(unknown, |it| it.to_string());
        wrong_rate.or(is_wrong_mtu.then(|| format!("has MTU {mtu}")))
    }

    /// Judges the `ports` of a `transport`, if anything is expected.
    pub fn judge(&self, transport: &str, ports: &[Port]) -> Option<Finding> {
        let rate = self.expect_rate.map(|it| format!(" at {}", bit_rate(it)));
        let mtu = self.expect_mtu.map(|it| format!(" with MTU {it}"));
        let qualities = String::from_iter(rate.into_iter().chain(mtu));
        let wanted = match self.expect_ports {
            Some(number) => number,
            None if qualities.is_empty() => return None,
            None => ports
                .iter()
                .filter(|it| it.is_active && !it.is_unsupported)
                .count()
                .max(1),
        };
        let shortfall = |port: &Port| Some(format!("; {} {}", port.name, self.shortfall(port)?));
        let shortfalls = ports.iter().filter_map(shortfall).collect_vec();
        let found = ports.len() - shortfalls.len();
        let wanted_ports = count(wanted, &format!("{transport} port"));
        let text = format!("{wanted_ports}{qualities}, and found {found}");
        Some(match found >= wanted {
            true => Level::Ok.of("expected", text),
            false => Level::Fail.of("expected", text + &shortfalls.concat()),
        })
    }
}

#[test]
fn only_ports_that_work_and_have_the_rate_and_the_mtu_count() {
    use kernel_sim::transport::inventory::PcieLink;
    let qdr = |name| Port {
        nominal_rate: Some(5e9),
        mtu: Some(4096),
        ..Port::named(name, Some(4e9))
    };
    let mut ports = ["a", "b", "c", "d", "e", "f"].map(qdr);
    let link = |lanes| PcieLink {
        lanes,
        gigatransfers: 8.0,
    };
    ports[1].is_active = false;
    ports[2].job_problem = Some("it has no shared receive queues".into());
    ports[3].nominal_rate = Some(1.25e9);
    ports[4].identity.pcie = Some(Pcie {
        now: link(2),
        best: link(8),
    });
    ports[5].mtu = Some(2048);
    let judge = |expect_ports, ports: &[Port]| {
        let expectations = Expectations {
            expect_ports,
            expect_rate: Some(5e9),
            expect_mtu: Some(4096),
        };
        expectations.judge("verbs", ports).unwrap()
    };
    let text = "2 verbs ports at 40.0 Gb/s with MTU 4096, and found 1; b is down; c cannot be used; \
                d has rate 10.0 Gb/s; e has only PCIe x2 at 8.0 GT/s; f has MTU 2048";
    assert_eq!(judge(Some(2), &ports), Level::Fail.of("expected", text));
    assert_eq!(judge(Some(1), &ports).level, Level::Ok);
    let levels = [&ports[..2], &ports[..3], &ports[1..2], &[]].map(|it| judge(None, it).level);
    assert_eq!(levels, [Level::Ok, Level::Fail, Level::Fail, Level::Fail]);
    assert_eq!(Expectations::default().judge("verbs", &ports), None);
}
