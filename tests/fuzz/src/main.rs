//! One libFuzzer program for every parser. `FUZZ_TARGET` names the one to feed.
//!
//! Each target drives the product's own code, and fails by a panic, a hang or too much memory. It
//! needs a network and mounts of its own, which `tests/system/fuzz.sh` makes.
#![no_main]

mod arena;
mod device;
mod fabric;
mod files;
mod frames;
mod handshakes;
mod pmi;
mod rendezvous;
mod script;
mod session;
mod stock;
mod window;

use std::backtrace::Backtrace;
use std::sync::OnceLock;
use std::{env, fs, panic, process};

struct Target {
    name: &'static str,
    /// Says whether the input was good enough to get through the parser.
    run: fn(&[u8]) -> bool,
    /// Prepares, and gives inputs to start from. The first gets through.
    seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

const TARGETS: &[Target] = &[
    target("commands", device::commands, device::mount),
    target("ctl", device::ctl, device::ctl_seeds),
    target("engine", frames::engine, frames::engine_seeds),
    target("queue-pair", frames::queue_pair, frames::pair_seeds),
    target("shm-handshake", handshakes::shm, handshakes::shm_seeds),
    target("tcp-handshake", handshakes::tcp, handshakes::tcp_seeds),
    target(
        "addresses",
        handshakes::addresses,
        handshakes::address_seeds,
    ),
    target("verbs-control", handshakes::verbs, handshakes::verbs_seeds),
    target("ofi-frames", fabric::frames, fabric::seeds),
    target("window-batch", window::batch, window::seeds),
    target("session", session::serve, session::record),
    target("stock", stock::run, stock::seeds),
    target("pmi-client", pmi::client, pmi::client_seeds),
    target("pmi-server", pmi::server, pmi::server_seeds),
    target("join-hub", rendezvous::hub, rendezvous::hub_seeds),
    target("join-node", rendezvous::node, rendezvous::node_seeds),
    target("results", files::results, files::result_seeds),
    target("options", files::options, files::option_seeds),
];

static CHOSEN: OnceLock<&Target> = OnceLock::new();

fn choose() {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    if name == device::CLIENT {
        device::be_the_client();
    }
    let Some(target) = TARGETS.iter().find(|it| it.name == name) else {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit(0);
    };
    let mut interfaces = nix::ifaddrs::getifaddrs().unwrap();
    let is_isolated = interfaces.all(|it| {
        let is_up = it.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP);
        it.interface_name == "lo" || !is_up
    });
    assert!(is_isolated, "this needs a network with only loopback");
    // The output is closed, and a race may not come again.
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let _ = fs::write("panic", format!("{panic}\n{}", Backtrace::force_capture()));
        abort(panic);
    }));
    let seeds = (target.seeds)();
    // Otherwise a target that a changed format shuts out would pass for ever.
    assert!((target.run)(&seeds[0]), "a good input does not get through");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(format!("corpus/seed-{index}"), seed).unwrap();
    }
    CHOSEN.get_or_init(|| target);
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|it| it.as_bytes().into()).collect()
}

libfuzzer_sys::fuzz_target!(init: choose(), |input: &[u8]| {
    (CHOSEN.get().unwrap().run)(input);
});
