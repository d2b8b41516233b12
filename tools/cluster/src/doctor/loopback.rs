//! Proves a card's port by moving checked data from one of its queue pairs to another.
//!
//! The data crosses the PCIe link and the card, both ways. It does not cross the cable.

use kernel_sim::open::Options;
use measure::clock::{self, Clock};
use measure::trial::{Queues, Shape, Trial, Verb};
use measure::{End, Error, Result, Side, connect};
use std::thread;
use transports::Row;

/// Many packets, at any MTU.
const MESSAGE_BYTES: usize = 32 << 10;
/// One of each of the checker's fills, and random bytes.
const MESSAGES: u64 = 5;

/// Sends, writes and reads through each of the named `ports`, all at once.
pub fn prove_all(row: &Row, network: &Options, ports: &[&str]) -> Vec<Result<()>> {
    thread::scope(|scope| {
        let start = |&name| scope.spawn(move || prove(row, network.clone(), name));
        let threads = Vec::from_iter(ports.iter().map(start));
        Vec::from_iter(
            threads
                .into_iter()
                .map(|it| it.join().expect("it does not panic")),
        )
    })
}

fn prove(row: &Row, mut network: Options, port: &str) -> Result<()> {
    if let Some(ports) = &row.ports {
        (ports.select)(&mut network, port);
    }
    let run = |side, channel| {
        let mut end = End::new(side, Clock::Real, channel);
        end.time_limit = network.peer_timeout;
        clock::run(async {
            match exchange(row, &network, &mut end).await {
                Err(error) => Err(end.abort(error).await),
                success => success,
            }
        })
    };
    let [client, server] = connect::channel_pair()?;
    thread::scope(|scope| {
        // The server's failure reaches the client.
        scope.spawn(|| run(Side::Server, server));
        run(Side::Client, client)
    })
}

async fn exchange(row: &Row, network: &Options, end: &mut End) -> Result<()> {
    let open = row.adapter.ok_or_else(|| Error::local("it is no card"))?;
    let mut adapter = open(network)?;
    let limits = adapter.limits();
    for verb in [Verb::Send, Verb::Write, Verb::Read] {
        let mut trial = Trial::new(verb, Shape::PingPong, MESSAGE_BYTES, MESSAGES, limits);
        // The node may be running a job, whose cores we should not spin on.
        (trial.seed, trial.events) = (Some(0), true);
        let mut queues = Queues::open(end, adapter.as_mut(), trial).await?;
        queues.ping_pong(false).await?;
    }
    Ok(())
}
