//! What an endpoint keeps for a peer is bounded, whatever the peer does.

use dev_mpi::Endpoint;
use kernel_sim::open::Options;

#[test]
fn a_peer_that_ignores_its_credit_is_lost() {
    let mut ports = transports::group(2, &Options::from_environment().unwrap()).unwrap();
    let mut endpoint = Endpoint::new(ports.remove(1));
    let mut sent = 0;
    while endpoint.why_lost(0).is_none() {
        sent += u32::from(ports[0].send(1, [0; 3], &[0; 960]));
        ports[0].flush();
        endpoint.progress();
        assert!(sent < 100_000);
    }
    assert_eq!(endpoint.why_lost(0), Some("it sent more than its credit"));
    assert_eq!(endpoint.counters().unexpected, 2048);
}
