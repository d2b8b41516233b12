//! The software queue pairs, on each transport.

use kernel_sim::Port;
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{
    Access, Adapter, Operation, Place, Receive, Region, Settings, Software, Work, conformance,
};
use kernel_sim::transport::torus::{Parameters, Torus};
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use proptest::prelude::*;

fn ports(transport: &str, count: u32) -> Vec<Port> {
    let options = Options {
        transport: Some(transport.into()),
        interface: Some("lo".into()),
        ..Options::default()
    };
    devmpi_transports::group(count, &options).unwrap()
}

fn conform(ports: Vec<Port>, idle: &mut dyn FnMut()) {
    let adapters = ports.into_iter().zip([1, 0]);
    let mut adapters = adapters.map(|(port, peer)| Software::new(port, peer).unwrap());
    let (mut first, mut second) = adapters.next().zip(adapters.next()).unwrap();
    conformance::run(conformance::CHECKS, [&mut first, &mut second], idle);
}

#[test]
fn shm_conforms() {
    conform(ports("shm", 2), &mut || {});
}

#[test]
fn tcp_conforms() {
    conform(ports("tcp", 2), &mut || {});
}

#[test]
fn the_torus_conforms() {
    let (torus, ports) = Torus::new("2".parse().unwrap(), Parameters::BLUE_GENE_Q, 0);
    conform(ports, &mut || _ = torus.next_due());
}

/// Opens `adapter` with one region that the peer may write, and one receive in it.
fn open(adapter: &mut Software) -> String {
    let regions = [(Region::new(64).unwrap(), Access::Write)];
    let address = adapter.open(&Settings::default(), &regions).unwrap();
    let (local, len) = (Place::default(), 64);
    (adapter.post_receives(0, &[Receive { id: 1, local, len }])).unwrap();
    address
}

#[test]
fn one_adapter_serves_its_peers_in_turn_and_remembers_the_lost() {
    let mut ports = ports("shm", 3).into_iter();
    let mut hub = Software::new(ports.next().unwrap(), 1).unwrap();
    for (rank, port) in (1..).zip(ports) {
        let mut spoke = Software::new(port, 0).unwrap();
        hub.turn_to(rank).unwrap();
        let addresses = [open(&mut hub), open(&mut spoke)];
        hub.connect(&addresses[1]).unwrap();
        spoke.connect(&addresses[0]).unwrap();
        let work = Work {
            id: 2,
            operation: Operation::Send,
            local: Place::default(),
            len: 8,
            signalled: true,
        };
        spoke.post(0, &[work]).unwrap();
        let mut completions = Vec::new();
        while completions.len() < 2 {
            hub.poll(&mut completions).unwrap();
            spoke.poll(&mut completions).unwrap();
        }
        drop(spoke);
        let failure = std::iter::repeat_with(|| hub.poll(&mut completions)).find_map(Result::err);
        assert!(failure.unwrap().0.starts_with("lost the peer"));
    }
    assert!(hub.turn_to(1).unwrap_err().0.starts_with("lost the peer"));
}

struct Deaf;

impl Completions for Deaf {
    fn received(&mut self, _: u32, _: Header, _: &[u8]) -> bool {
        true
    }
    fn offered(&mut self, _: u32, _: Header, _: Offer) {}
    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {}
    fn lost(&mut self, _: u32, _: &str) {}
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn malformed_requests_change_no_unexposed_byte(
        messages in prop::collection::vec(
            (any::<u8>().prop_map(|it| u32::from(it & 0xcf)), 0..80u32, prop_oneof![Just(8), 0..600u32], prop_oneof![Just(8), 0..80usize], any::<bool>()),
            1..6,
        ),
    ) {
        let mut ports = ports("shm", 2);
        let mut sender = ports.pop().unwrap();
        let mut adapter = Software::new(ports.pop().unwrap(), 1).unwrap();
        let accesses = [Access::All, Access::Local, Access::Read];
        let regions = accesses.map(|access| (Region::new(64).unwrap(), access));
        let address = adapter.open(&Settings::default(), &regions).unwrap();
        adapter.connect(&address).unwrap();
        let epoch: u32 = address.split([':', ';']).nth(5).unwrap().parse().unwrap();
        for (word, first, second, len, offered) in messages {
            let (header, bytes) = ([word | kernel_sim::rma::MARK | epoch << 24, first, second], vec![0xff; len]);
            let payload = kernel_sim::memory::Buffer::from(&bytes[..]).into();
            match offered {
                true => sender.offer(0, header, Transfer { id: 0, len: len as u64, payload }).unwrap(),
                false => assert!(sender.send(0, header, &bytes)),
            }
        }
        for _ in 0..20 {
            adapter.woke();
            let _may_fail = adapter.poll(&mut Vec::new());
            kernel_sim::wait::Sleeper::tend_soon(&mut sender);
            sender.poll(&mut Deaf);
        }
        for (region, _) in &regions[1..] {
            prop_assert!((0..64).all(|offset| region.load(offset) == 0));
        }
    }
}
