//! The measuring loops in virtual time: against a link whose delay and rate are known, and
//! through an adapter that loses or damages what it carries.

use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Error as AdapterError, Limits, Operation, Receive, Region,
    Service, Settings, Software, Work,
};
use kernel_sim::transport::AtomicOp;
use kernel_sim::transport::torus::Torus;
use measure::check::Kind;
use measure::clock::{Clock, VirtualTime};
use measure::trial::{Flow, Latency, Length, Queues, Shape, Trial, Verb};
use measure::{End, Error, Side};
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const DELAY_NS: u64 = 50_000;
/// One byte a nanosecond. The model adds a header of 32 bytes to each message.
const LINK: &str = "link-rate=1000000000,hop-ns=50000,injection-ns=0,overhead=0,payload=1024,\
                    window=256";
const LIMITS: Limits = Limits {
    mtu: 4096,
    message: 1 << 30,
    depth: 1024,
    reads: 128,
};

/// Changes an end's `n`th work before it is posted.
type Meddler = fn(Side, u64, &mut Work);

/// What no receive can notice on UC: a write that goes nowhere.
fn drop_work(work: &mut Work) {
    let nowhere = kernel_sim::queue_pair::Place {
        region: 3,
        offset: 0,
    };
    work.operation = Operation::Write(nowhere);
}

struct Meddled(Software, Side, u64, Meddler);

impl Adapter for Meddled {
    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<(), AdapterError> {
        batch.iter().copied().try_for_each(|mut work| {
            self.3(self.1, self.2, &mut work);
            self.2 += 1;
            self.0.post(pair, &[work])
        })
    }
    fn name(&self) -> &'static str {
        self.0.name()
    }
    fn limits(&self) -> Limits {
        self.0.limits()
    }
    fn open(&mut self, how: &Settings, all: &[(Region, Access)]) -> Result<String, AdapterError> {
        self.0.open(how, all)
    }
    fn connect(&mut self, address: &str) -> Result<(), AdapterError> {
        self.0.connect(address)
    }
    fn post_receives(&mut self, pair: u32, batch: &[Receive]) -> Result<(), AdapterError> {
        self.0.post_receives(pair, batch)
    }
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, AdapterError> {
        self.0.poll(completions)
    }
    fn arm(&mut self) -> Option<Duration> {
        self.0.arm()
    }
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.descriptors()
    }
    fn woke(&mut self) {
        self.0.woke();
    }
    fn settings(&self) -> Vec<(&'static str, String)> {
        self.0.settings()
    }
}

/// The client's result and the server's.
fn run<T>(
    trial: &Trial,
    meddler: Meddler,
    measure: impl AsyncFn(&mut Queues) -> Result<T, Error>,
) -> Vec<Result<T, Error>> {
    let (torus, ports) = Torus::new("2".parse().unwrap(), LINK.parse().unwrap(), 0);
    let time = VirtualTime::new(torus);
    let channels = measure::connect::channel_pair().unwrap();
    let ends = Side::BOTH.into_iter().zip(channels).zip(ports);
    let tasks = ends.map(async |((side, channel), port)| {
        let mut end = End::new(side, Clock::Virtual(time.clone()), channel);
        let mut adapter = Meddled(Software::new(port, side.other() as u32)?, side, 0, meddler);
        let mut queues = Queues::open(&mut end, &mut adapter, trial.clone()).await?;
        match measure(&mut queues).await {
            Err(error) => Err(end.abort(error).await),
            fine => fine,
        }
    });
    let results = BTreeMap::from_iter(time.run([[0, 1], [1, 0]].into_iter().zip(tasks)));
    results.into_values().collect()
}

fn flows(trial: &Trial, meddler: Meddler) -> Vec<Result<[Option<Flow>; 2], Error>> {
    run(trial, meddler, async |queues| queues.stream().await)
}

fn flow(trial: &Trial, meddler: Meddler) -> Flow {
    flows(trial, meddler).remove(0).unwrap()[0].unwrap()
}

fn latency(trial: &Trial, meddler: Meddler) -> Result<Latency, Error> {
    run(trial, meddler, async |queues| queues.ping_pong(false).await).remove(0)
}

fn trial(verb: Verb, shape: Shape, service: Service, size: usize, count: u64) -> Trial {
    let mut trial = Trial::new(verb, shape, size, count, LIMITS);
    trial.settings.service = service;
    trial
}

const HONEST: Meddler = |_, _, _| {};
const EVERY_WAY: [(Verb, Service); 6] = [
    (Verb::Send, Service::Rc),
    (Verb::Send, Service::Uc),
    (Verb::Send, Service::Ud),
    (Verb::Write, Service::Rc),
    (Verb::Write, Service::Uc),
    (Verb::Read, Service::Rc),
];

#[track_caller]
fn assert_near(found: f64, expected: f64, what: impl std::fmt::Debug) {
    let is_near = (found / expected - 1.0).abs() < 0.01;
    assert!(is_near, "{found} is not {expected}: {what:?}");
}

#[test]
fn latency_is_the_links_delay_and_a_read_takes_it_twice() {
    for (verb, service) in EVERY_WAY {
        let found = latency(&trial(verb, Shape::PingPong, service, 1000, 300), HONEST).unwrap();
        let times = &found.distribution;
        let expected = (1 + u64::from(verb == Verb::Read)) * DELAY_NS + 1000;
        for ns in [times.min_ns, times.percentile(50.0).unwrap(), times.max_ns] {
            assert_near(ns as f64, expected as f64, (verb, service));
        }
        assert_eq!(
            (times.count, found.samples.len(), found.lost),
            (300, 300, 0)
        );
    }
}

#[test]
fn the_clock_runs_until_the_data_has_arrived() {
    for (verb, service) in EVERY_WAY {
        // All of it is accepted at once, long before any has crossed the link.
        let found = flow(&trial(verb, Shape::Stream, service, 4096, 20), HONEST);
        let expected = 20 * 4096 + 2 * DELAY_NS;
        assert_near(found.span.ns as f64, expected as f64, (verb, service));
        assert_eq!((found.span.messages, found.lost), (20, 0));
        assert_near(
            found.peak.unwrap().rate(),
            found.span.rate(),
            (verb, service),
        );
    }
}

#[test]
fn a_duration_finds_the_links_rate_between_its_margins() {
    for (verb, service) in EVERY_WAY {
        let mut trial = trial(verb, Shape::Stream, service, 4096, 0);
        let [total, margin] = [20, 5].map(Duration::from_millis);
        (trial.length, trial.signal_every) = (Length::Time { total, margin }, 4);
        trial.initiators = [true, service != Service::Rc];
        let found = flow(&trial, HONEST);
        assert_near(found.span.rate() * 4128.0, 1e9, (verb, service));
        assert_near(found.span.ns as f64, 10e6, (verb, service));
        assert_near(found.peak.unwrap().rate() * 4128.0, 1e9, (verb, service));
    }
}

#[test]
fn the_average_lies_between_the_worst_interval_and_the_peak() {
    let [total, margin] = [4, 1].map(Duration::from_millis);
    for (verb, service) in EVERY_WAY {
        for length in [Length::Count(300), Length::Time { total, margin }] {
            for seed in [None, Some(1)] {
                let mut trial = trial(verb, Shape::Stream, service, 4096, 0);
                (trial.length, trial.seed, trial.initiators) = (length, seed, [true; 2]);
                for found in flows(&trial, HONEST).remove(0).unwrap().map(Option::unwrap) {
                    assert_eq!(found.worst.is_some(), length != Length::Count(300));
                    let spans = [found.worst, Some(found.span), found.peak];
                    let rates = spans.into_iter().flatten().map(|it| it.rate());
                    assert!(rates.is_sorted(), "{trial:?} {found:?}");
                }
            }
        }
    }
}

#[test]
fn an_unreliable_link_that_dies_earns_nothing_for_the_rest_of_its_time() {
    let mut trial = trial(Verb::Send, Shape::Stream, Service::Uc, 4096, 0);
    let [total, margin] = [8, 0].map(Duration::from_millis);
    trial.length = Length::Time { total, margin };
    // 256 are the warm-up.
    let found = flow(&trial, |side, number, work| {
        if side == Side::Client && number >= 256 + 1000 {
            drop_work(work);
        }
    });
    assert_eq!((found.span.messages, found.span.ns), (1000, 8_000_000));
    assert!(found.worst.unwrap().rate() < found.span.rate() / 2.0);
}

#[test]
fn a_shallow_queue_is_held_to_one_round_trip_a_message() {
    let mut trial = trial(Verb::Write, Shape::Stream, Service::Rc, 1000, 50);
    (trial.settings.send_depth, trial.settings.count) = (1, 2);
    let found = flow(&trial, HONEST);
    assert_eq!(found.span.messages, 100);
    assert_near(found.span.ns as f64, 50.0 * 101_000.0, "two at a time");
}

#[test]
fn no_mix_of_depth_batch_and_signalling_stalls_or_fails_a_check() {
    for (depth, batch, signal_every) in [(128, 64, 100), (7, 3, 5), (4, 4, 100), (9, 2, 9)] {
        for verb in [Verb::Send, Verb::Write, Verb::Read] {
            let mut trial = trial(verb, Shape::Stream, Service::Rc, 100, 2101);
            (trial.settings.send_depth, trial.settings.receive_depth) = (depth, 3);
            (trial.batch, trial.signal_every) = (batch, signal_every);
            (trial.seed, trial.initiators) = (Some(1), [true; 2]);
            assert_eq!(flow(&trial, HONEST).span.messages, 2101);
        }
    }
}

#[test]
fn lost_messages_are_counted_and_earn_no_bandwidth() {
    let mut trial = trial(Verb::Send, Shape::Stream, Service::Uc, 1000, 100);
    trial.seed = Some(2);
    // The last is among them, and so is the server's start message.
    let found = flow(&trial, |side, number, work| {
        if side == Side::Server || number % 10 == 9 {
            drop_work(work);
        }
    });
    assert_eq!((found.sent, found.lost, found.span.messages), (100, 10, 90));
    assert!(found.span.ns < 2_000_000, "{found:?}");
}

#[test]
fn an_unreliable_peak_finds_the_stretch_without_loss() {
    let mut trial = trial(Verb::Send, Shape::Stream, Service::Uc, 4096, 6000);
    trial.settings.receive_depth = 8;
    let found = flow(&trial, |side, number, work| {
        if side == Side::Client && !(2000..4000).contains(&number) && number % 2 == 0 {
            drop_work(work);
        }
    });
    assert_near(found.span.rate() * 4128.0, 2e9 / 3.0, "the average");
    assert_near(found.peak.unwrap().rate() * 4128.0, 1e9, "the peak");
}

#[test]
fn a_short_damaged_message_does_not_pass_for_one_after_a_loss() {
    let damage: Meddler = |side, number, work| {
        work.local.offset += usize::from(side == Side::Client && number == 7);
    };
    let lose: Meddler = |side, number, work| {
        if side == Side::Client && number % 10 == 7 {
            drop_work(work);
        }
    };
    for size in 1..=5 {
        let [stream, ping_pong] = [Shape::Stream, Shape::PingPong].map(|shape| Trial {
            seed: Some(7),
            ..trial(Verb::Send, shape, Service::Uc, size, 30)
        });
        let pings = run(&ping_pong, damage, async |it| it.ping_pong(false).await).remove(1);
        for found in [flows(&stream, damage).remove(1).err(), pings.err()] {
            let is_found = matches!(&found, Some(Error::Damage(it)) if it.iteration == 7);
            assert!(is_found, "{size}: {found:?}");
        }
        assert_eq!(flow(&stream, lose).lost, 3);
        assert_eq!(latency(&ping_pong, lose).unwrap().lost, 3);
    }
}

#[test]
fn checked_uc_writes_never_land_on_unchecked_bytes() {
    // Several laps of the sink, and the last of each burst is lost.
    let mut trial = trial(Verb::Write, Shape::Stream, Service::Uc, 100, 5 * 512);
    trial.seed = Some(6);
    let found = flow(&trial, |side, number, work| {
        if side == Side::Client && number % 512 == 511 {
            drop_work(work);
        }
    });
    assert_eq!(
        (found.sent, found.lost, found.span.messages),
        (2560, 5, 2555)
    );

    let [total, margin] = [4, 1].map(Duration::from_millis);
    trial.length = Length::Time { total, margin };
    let found = flow(&trial, HONEST);
    assert!((1_700_000..2_300_000).contains(&found.span.ns), "{found:?}");
    let damaged = flows(&trial, |_, n, work| {
        work.len -= usize::from(n == 1500 && work.len > 0)
    });
    assert!(matches!(&damaged[1], Err(Error::Damage(it)) if it.iteration == 1500));
}

#[test]
fn a_lost_ping_or_pong_is_counted_and_has_no_sample() {
    for (verb, seed) in [
        (Verb::Send, None),
        (Verb::Send, Some(3)),
        (Verb::Write, None),
    ] {
        let mut trial = trial(verb, Shape::PingPong, Service::Uc, 8, 20);
        trial.seed = seed;
        let found = latency(&trial, |side, number, work| {
            // Once in the warm-up, if there is one, and once in the measurement.
            if number % 20 == [3, 11][side as usize] {
                drop_work(work);
            }
        });
        let found = found.unwrap();
        assert_eq!((found.sent, found.lost, found.samples.len()), (20, 2, 18));
        assert!(found.distribution.max_ns < 2 * DELAY_NS);
    }
}

#[test]
fn a_link_that_loses_everything_is_a_failure_and_no_hang() {
    let lose_all: Meddler = |_, _, work| drop_work(work);
    let stream = trial(Verb::Write, Shape::Stream, Service::Uc, 8, 30);
    let ping_pong = trial(Verb::Send, Shape::PingPong, Service::Uc, 8, 30);
    let problem = flows(&stream, lose_all).remove(0).unwrap_err();
    assert!(problem.to_string().ends_with("30 of 30 messages were lost"));
    let problem = latency(&ping_pong, lose_all).unwrap_err();
    assert_eq!(problem.to_string(), "20 of 20 messages were lost");
}

#[test]
fn the_end_that_receives_damage_names_it_and_tells_the_other() {
    let cases: [(Meddler, Kind); 3] = [
        (
            |_, n, work| work.len -= usize::from(n == 7),
            Kind::Short(999),
        ),
        (
            |_, n, work| work.local.offset += 8 * usize::from(n == 7),
            Kind::Shifted(8),
        ),
        (
            |_, n, work| work.local.offset -= 1024 * usize::from(n == 7),
            Kind::Stale(Some(6)),
        ),
    ];
    for (meddler, kind) in cases {
        for verb in [Verb::Send, Verb::Write] {
            let mut trial = trial(verb, Shape::Stream, Service::Rc, 1000, 20);
            trial.seed = Some(4);
            let [
                Err(Error::Remote(Side::Server, told)),
                Err(Error::Damage(damage)),
            ] = &flows(&trial, meddler)[..]
            else {
                panic!("{verb:?} passed with {kind:?}");
            };
            assert_eq!((damage.series.from, damage.iteration), (Side::Client, 7));
            assert_eq!(damage.kind, kind);
            assert!(matches!(&**told, Error::Damage(it) if it.details() == damage.details()));
            let anonymous = told.without_sides();
            assert!(anonymous.starts_with("damaged data: size 1000, iteration 7,"));
        }
    }
}

#[test]
fn an_end_stops_waiting_at_its_time_limit() {
    let (torus, _ports) = Torus::new("2".parse().unwrap(), LINK.parse().unwrap(), 0);
    let time = VirtualTime::new(torus);
    let [channel, _silent] = measure::connect::channel_pair().unwrap();
    let mut end = End::new(Side::Client, Clock::Virtual(time.clone()), channel);
    end.time_limit = Duration::from_secs(2);
    let (_, result) = time.run([([0, 1], end.receive::<()>())]).next().unwrap();
    assert!(matches!(result, Err(Error::TimedOut(2.0))), "{result:?}");
    assert_near(end.clock.now() as f64, 2e9, "the time waited");
}

#[test]
fn a_read_that_fetches_nothing_does_not_pass_on_old_bytes() {
    let mut trial = trial(Verb::Read, Shape::PingPong, Service::Rc, 1000, 20);
    trial.seed = Some(5);
    let found = latency(&trial, |_, n, work| work.len *= usize::from(n != 7));
    let Err(Error::Damage(damage)) = found else {
        panic!("{found:?}");
    };
    assert_eq!((damage.series.from, damage.iteration), (Side::Server, 7));
    assert!(matches!(damage.kind, Kind::Stale(Some(_))), "{damage}");
}

#[test]
fn an_atomic_that_returns_a_wrong_value_fails_the_trial() {
    // The word moves on by two, or not at all, and the next atomic on it finds that out.
    let spoil: Meddler = |_, number, work| {
        if let (7, Operation::Atomic(_, change)) = (number, &mut work.operation) {
            *change = match change {
                AtomicOp::FetchAdd(_) => AtomicOp::FetchAdd(2),
                AtomicOp::CompareSwap(..) => AtomicOp::CompareSwap(0, 0),
            };
        }
    };
    for verb in [Verb::FetchAdd, Verb::CompareSwap] {
        let stream = trial(verb, Shape::Stream, Service::Rc, 8, 300);
        assert_eq!(flow(&stream, HONEST).span.messages, 300);
        let error = flows(&stream, spoil).remove(0).unwrap_err().to_string();
        assert!(error.starts_with("atomic 71 on queue pair 0"), "{error}");

        let ping_pong = trial(verb, Shape::PingPong, Service::Rc, 8, 20);
        assert_eq!(latency(&ping_pong, HONEST).unwrap().legs, 1);
        let error = latency(&ping_pong, spoil).unwrap_err().to_string();
        assert!(error.starts_with("atomic 8 on queue pair 0"), "{error}");
    }
}
