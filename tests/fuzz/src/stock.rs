//! A stock perftest that says anything, to an end whose card finishes all work at once.

use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Endpoint, Error, Finished, Limits, Receive, Region, Settings, Work,
};
use measure::clock::{self, Clock};
use measure::stock::{self, Peer};
use measure::trial::{Flow, Queues, Shape, Step, Trial, Verb};
use measure::{End, Side};
use std::io::{self, Cursor, Read, Write};
use std::os::fd::BorrowedFd;
use std::time::Duration;

const LIMITS: Limits = Limits {
    mtu: 1024,
    message: 1 << 20,
    depth: 64,
    reads: 4,
};
const SIZE: usize = 8;
const STEP: Step = Step {
    is_sweep: false,
    is_last: true,
    unit: 1e6,
    has_peak: true,
};

/// Gives the input, and forgets what it is told.
struct Said(Cursor<Vec<u8>>);

impl Read for Said {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Said {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Card {
    pairs: usize,
    completions: Vec<Completion>,
}

impl Adapter for Card {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn limits(&self) -> Limits {
        LIMITS
    }

    fn open(&mut self, settings: &Settings, _: &[(Region, Access)]) -> Result<String, Error> {
        self.pairs = settings.count as usize;
        Ok(String::new())
    }

    fn connect(&mut self, _: &str) -> Result<(), Error> {
        unreachable!("stock has only endpoints")
    }

    fn endpoints(&self, _: u8) -> Vec<Endpoint> {
        vec![endpoint(); self.pairs]
    }

    fn connect_endpoints(&mut self, theirs: &[Endpoint]) -> Result<(), Error> {
        assert_eq!(theirs.len(), self.pairs);
        assert!(
            theirs
                .iter()
                .all(|it| (it.number | it.first_packet) >> 24 == 0)
        );
        Ok(())
    }

    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<(), Error> {
        let finished = Finished::Work;
        let signalled = batch.iter().filter(|it| it.signalled);
        (self.completions).extend(signalled.map(|&Work { id, .. }| Completion {
            id,
            pair,
            finished,
        }));
        Ok(())
    }

    fn post_receives(&mut self, _: u32, _: &[Receive]) -> Result<(), Error> {
        Ok(())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, Error> {
        completions.append(&mut self.completions);
        Ok(!completions.is_empty())
    }

    fn arm(&mut self) -> Option<Duration> {
        None
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn woke(&mut self) {}

    fn settings(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

fn endpoint() -> Endpoint {
    Endpoint {
        gid: "::ffff:192.0.2.1".parse().ok(),
        ..Endpoint::default()
    }
}

/// A client's part in `write_bw`, over TCP and over rdma_cm.
pub fn seeds() -> Vec<Vec<u8>> {
    let report = [
        SIZE as u64,
        5,
        2f64.to_bits(),
        1f64.to_bits(),
        1f64.to_bits(),
    ];
    let report = report.map(u64::to_be_bytes);
    let run = |(choices, line): (u8, Vec<u8>)| {
        let start = b"6.06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\x403\0";
        [
            &[choices][..],
            start,
            &line.repeat(4),
            report.as_flattened(),
        ]
        .concat()
    };
    let text = stock::encode_text(&endpoint()).into_bytes();
    [(0, text), (1, vec![0; 56])].map(run).into()
}

/// A byte of choices, and then all that the other end sends.
pub fn run(input: &[u8]) -> bool {
    let Some((&choices, (version, said))) =
        (input.split_first()).and_then(|(first, rest)| Some((first, rest.split_first_chunk()?)))
    else {
        return false;
    };
    let Some(version) = stock::version(version) else {
        return false;
    };
    let chose = |bit: u8| choices >> bit & 1 == 1;
    let side = if chose(1) { Side::Client } else { Side::Server };
    let mut end = End::new(side, Clock::Real, Said(Cursor::new(said.into())));
    end.stock = Some(Peer::new(version, chose(0), Duration::ZERO));
    let verb = [Verb::Write, Verb::Send, Verb::Read, Verb::FetchAdd][usize::from(choices >> 6)];
    let shape = if chose(2) {
        Shape::PingPong
    } else {
        Shape::Stream
    };
    let mut trial = Trial::new(verb, shape, SIZE, 5, LIMITS);
    if shape == Shape::Stream {
        (trial.initiators[1], trial.settings.count) = (chose(3), 1 + u32::from(chose(4)));
    }
    let measure = async {
        end.swap_machine_sizes()?;
        trial.settings.mtu = end.swap_mtus(LIMITS.mtu)?;
        let mut card = Card::default();
        let mut queues = Queues::open(&mut end, &mut card, trial).await?;
        if shape == Shape::PingPong {
            return queues.ping_pong_with_stock().await.map(drop);
        }
        if let Some((size, flows)) = queues.stream_with_stock(STEP).await? {
            Flow::point(size, &Vec::from_iter(flows.into_iter().flatten()));
        }
        Ok(())
    };
    clock::run(measure).is_ok()
}
