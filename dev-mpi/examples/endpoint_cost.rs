//! What one endpoint costs in a job of any size: `endpoint_cost shm|tcp RANKS PEERS`.
//!
//! Only PEERS + 1 of the job's ranks are started, evenly spread up to the last, and each exchanges
//! a short message with each other. The figures are their means.

use dev_mpi::{Buffer, Endpoint, Envelope, Status};
use kernel_sim::transport::Transport;
use kernel_sim::{Port, Rank, open::Options};
use shm::Shm;
use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;
use tcp::Tcp;

const USAGE: &str = "usage: endpoint_cost shm|tcp RANKS PEERS, with fewer PEERS than RANKS";

/// Jobs are started until there are this many endpoints, since memory comes in whole pages.
const SAMPLES: usize = 24;

/// Look-ups of an address. In a real job each is one question to the launcher.
static LOOK_UPS: AtomicU32 = AtomicU32::new(0);

fn start(name: &str, size: u32, peers: u32) -> Result<Vec<Endpoint>, Box<dyn Error>> {
    let ranks = (0..=peers).map(|number| size - 1 - number * (size / (peers + 1)));
    let (mut cards, mut transports) = (BTreeMap::new(), Vec::new());
    let loopback = Options {
        interface: Some("lo".into()),
        ..Options::default()
    };
    for rank in ranks {
        let transport: Vec<Box<dyn Transport>> = match name {
            "shm" => vec![Box::new(Shm::new(rank, size)?)],
            "tcp" => vec![Box::new(Tcp::new(rank, size, &loopback)?)],
            _ => return Err(USAGE.into()),
        };
        cards.insert(rank, Port::card(&transport));
        transports.push((rank, transport));
    }
    let cards = Arc::new(cards);
    let endpoints = transports.into_iter().map(|(rank, transport)| {
        let cards = cards.clone();
        let directory = move |peer: Rank| {
            LOOK_UPS.fetch_add(1, Relaxed);
            Ok(cards[&peer].clone())
        };
        Endpoint::new(Port::new(rank, size, transport, Box::new(directory)))
    });
    Ok(endpoints.collect())
}

fn exchange(endpoints: &mut [Endpoint]) {
    let ranks = Vec::from_iter(endpoints.iter().map(Endpoint::rank));
    let mut requests = Vec::new();
    for (index, endpoint) in endpoints.iter_mut().enumerate() {
        for &rank in ranks.iter().filter(|&&rank| rank != ranks[index]) {
            let (peer, buffer) = (Envelope::new(rank, 0), || Buffer::from(&[0; 8][..]));
            requests.push((index, endpoint.send(peer, buffer(), 8)));
            requests.push((index, endpoint.receive(peer, buffer(), 8)));
        }
    }
    for (index, request) in requests {
        while !endpoints[index].is_done(&request) {
            endpoints.iter_mut().for_each(|it| _ = it.progress());
        }
        assert_eq!(endpoints[index].wait(request).outcome.status, Status::Ok);
    }
}

/// Private and shared memory, without the program's own file.
fn resident_kib() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let figure = |name| -> Result<f64, Box<dyn Error>> {
        let mut words = status.split_whitespace().skip_while(|&word| word != name);
        Ok(words.nth(1).ok_or("no resident size")?.parse()?)
    };
    Ok(figure("RssAnon:")? + figure("RssShmem:")?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, size, peers] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let (size, peers): (u32, u32) = (size.parse()?, peers.parse()?);
    if peers >= size {
        return Err(USAGE.into());
    }
    let (before, since) = (resident_kib()?, Instant::now());
    let mut endpoints = Vec::new();
    while endpoints.len() < SAMPLES {
        let mut job = start(name, size, peers)?;
        exchange(&mut job);
        endpoints.append(&mut job);
    }
    let count = endpoints.len() as f64;
    let microseconds = since.elapsed().as_secs_f64() * 1e6 / count;
    let kib = (resident_kib()? - before) / count;
    let look_ups = f64::from(LOOK_UPS.load(Relaxed)) / count;
    println!("{kib:.0} KiB, {look_ups} look-ups, {microseconds:.0} us");
    Ok(())
}
