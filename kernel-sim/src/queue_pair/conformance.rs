//! The promises of [`Adapter`], as checks that any implementation can be put through.
//!
//! One thread steps both ends. A broken promise is a panic.

use super::{
    Access, Adapter, Completion, Error, Finished, Operation, Place, Receive, Region, Service,
    Settings, UD_HEADER, Work,
};
use crate::transport::AtomicOp;
use crate::wait;
use std::time::{Duration, Instant};

const REGION_BYTES: usize = 1 << 20;
/// Each end's regions, by what the peer may do to them.
const LOCAL: u8 = 0;
const WRITABLE: u8 = 1;
const READABLE: u8 = 2;
const ALL: u8 = 3;
/// Either side of the limits at which adapters change their protocols.
const SIZES: [usize; 9] = [0, 1, 8, 49, 1025, 4097, 16_385, 131_073, 700_001];
const PATIENCE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(30);

/// One check.
pub type Check = fn(&mut Ends);

macro_rules! checks {
    ($($check:ident),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

/// The checks for every adapter, by name. They can follow each other on the same adapters.
pub const CHECKS: &[(&str, Check)] = checks![
    sends_arrive_whole_and_in_order,
    writes_change_only_their_bytes,
    reads_fetch_their_bytes,
    only_signalled_work_completes,
    an_immediate_follows_earlier_writes,
    rc_waits_for_a_receive,
    uc_and_ud_drop_what_finds_no_receive,
    ud_has_a_header_and_an_mtu,
    multicast_reaches_each_of_the_peers_queue_pairs,
    queue_pairs_do_not_mix,
    unexposed_bytes_are_out_of_reach,
    a_message_too_long_for_its_receive_fails_both_ends,
    bad_posts_and_addresses_are_refused,
    a_completion_wakes_a_sleeper,
];

/// The checks of puts, gets and atomics, for an adapter that has all three.
pub const ONE_SIDED: &[(&str, Check)] = checks![
    writes_change_only_their_bytes,
    reads_fetch_their_bytes,
    atomics_return_the_old_value,
    an_immediate_follows_earlier_writes,
    unexposed_bytes_are_out_of_reach,
];

/// Runs `checks` on two adapters that can reach each other. `idle` is called when neither has
/// anything to do, to advance virtual time if there is any.
pub fn run(checks: &[(&str, Check)], adapters: [&mut dyn Adapter; 2], idle: &mut dyn FnMut()) {
    let mut ends = Ends {
        adapters: adapters.map(|adapter| adapter as _),
        idle,
        regions: Default::default(),
        completions: Default::default(),
        failures: Default::default(),
    };
    for (name, check) in checks {
        eprintln!("{name}");
        check(&mut ends);
    }
}

/// Two adapters under test. End 0 posts the work.
pub struct Ends<'a> {
    adapters: [&'a mut dyn Adapter; 2],
    idle: &'a mut dyn FnMut(),
    regions: [Vec<(Region, Access)>; 2],
    completions: [Vec<Completion>; 2],
    failures: [Option<Error>; 2],
}

fn at(region: u8, offset: usize) -> Place {
    Place { region, offset }
}

fn work(id: u64, operation: Operation, local: Place, len: usize) -> Work {
    Work {
        id,
        operation,
        local,
        len,
        signalled: true,
    }
}

fn send(id: u64, len: usize) -> Work {
    work(id, Operation::Send, at(LOCAL, id as usize), len)
}

fn received(len: usize, immediate: Option<u32>) -> Finished {
    Finished::Receive { len, immediate }
}

/// What a region starts with. No byte is the same at the two ends, and none is zero.
fn original(end: usize, place: Place, len: usize) -> Vec<u8> {
    let byte = |offset| 1 + ((offset + 7 * usize::from(place.region)) % 127 + 127 * end) as u8;
    // The checks need hundreds of MiB, which would take an emulated machine minutes byte by byte.
    let period = Vec::from_iter((place.offset..place.offset + 127).map(byte));
    let mut bytes = period.repeat(len.div_ceil(127));
    bytes.truncate(len);
    bytes
}

impl Ends<'_> {
    fn open(&mut self, service: Service) {
        self.open_with(Settings {
            service,
            ..Settings::default()
        });
    }

    fn open_with(&mut self, settings: Settings) {
        let addresses = [0, 1].map(|end| {
            let accesses = (0..).zip([Access::Local, Access::Write, Access::Read, Access::All]);
            let regions = accesses.map(|(index, access)| {
                let region = Region::new(REGION_BYTES).unwrap();
                region.write(0, &original(end, at(index, 0), REGION_BYTES));
                (region, access)
            });
            self.regions[end] = regions.collect();
            self.adapters[end].open(&settings, &self.regions[end])
        });
        for (adapter, address) in self.adapters.iter_mut().zip(addresses.iter().rev()) {
            adapter.connect(address.as_ref().unwrap()).unwrap();
        }
        (self.completions, self.failures) = Default::default();
        self.linger();
    }

    fn post(&mut self, work: Work) {
        self.adapters[0].post(0, &[work]).unwrap();
    }

    fn receive(&mut self, pair: u32, id: u64, offset: usize, len: usize) {
        let local = at(LOCAL, offset);
        let receive = Receive { id, local, len };
        self.adapters[1].post_receives(pair, &[receive]).unwrap();
    }

    fn bytes(&self, end: usize, place: Place, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let (region, _) = &self.regions[end][usize::from(place.region)];
        region.read(place.offset, &mut bytes);
        bytes
    }

    fn step_until(&mut self, mut is_over: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        while !is_over(self) {
            assert!(start.elapsed() < PATIENCE, "stuck: {:?}", self.failures);
            let mut busy = false;
            for end in 0..2 {
                match self.adapters[end].poll(&mut self.completions[end]) {
                    Ok(did) => busy |= did,
                    Err(error) => _ = self.failures[end].get_or_insert(error),
                }
            }
            if !busy {
                (self.idle)();
                std::thread::yield_now();
            }
        }
    }

    fn linger(&mut self) {
        let (start, mut steps) = (Instant::now(), 0..1000);
        self.step_until(|_| steps.next().is_none() && start.elapsed() > A_WHILE);
    }

    /// Waits for exactly these completions, as ids and what they finish.
    #[track_caller]
    fn expect(&mut self, end: usize, expected: &[(u64, Finished)]) {
        self.step_until(|it| {
            it.completions[end].len() >= expected.len() || it.failures != [None, None]
        });
        assert_eq!(self.failures, [None, None]);
        let found = self.completions[end].drain(..);
        let found: Vec<_> = found.map(|it| (it.id, it.finished)).collect();
        assert_eq!(found, expected);
    }

    #[track_caller]
    fn expect_work(&mut self, ids: &[u64]) {
        let expected: Vec<_> = ids.iter().map(|&id| (id, Finished::Work)).collect();
        self.expect(0, &expected);
    }

    /// `len` bytes of the other end's are now at `into`, and their neighbours are untouched.
    #[track_caller]
    fn assert_copied(&self, end: usize, into: Place, from: Place, len: usize) {
        let around = at(into.region, into.offset - 1);
        let mut expected = original(end, around, len + 2);
        expected[1..=len].copy_from_slice(&original(1 - end, from, len));
        assert!(self.bytes(end, around, len + 2) == expected, "{len} bytes");
    }
}

fn sends_arrive_whole_and_in_order(ends: &mut Ends) {
    for service in [Service::Rc, Service::Uc] {
        ends.open(service);
        // Small ones follow large ones, which they must not overtake. A card's emulation may drop
        // part of a long burst on UC.
        let fits = |len: &usize| service == Service::Rc || *len < 20_000;
        let sizes: Vec<_> = SIZES.into_iter().rev().filter(fits).collect();
        let (mut offset, mut places) = (1, Vec::new());
        for (id, &len) in (0..).zip(&sizes) {
            ends.receive(0, id, offset, len + 1);
            places.push(at(LOCAL, offset));
            offset += len + 2;
        }
        let batch: Vec<_> = (0..).zip(&sizes).map(|(id, &len)| send(id, len)).collect();
        ends.adapters[0].post(0, &batch).unwrap();
        let expected = batch.iter().map(|it| (it.id, received(it.len, None)));
        ends.expect(1, &expected.collect::<Vec<_>>());
        ends.expect_work(&batch.iter().map(|it| it.id).collect::<Vec<_>>());
        for (work, into) in batch.iter().zip(places) {
            ends.assert_copied(1, into, work.local, work.len);
        }
    }
}

/// Each size in turn, side by side, checked as soon as it completes.
fn copy_each_size(ends: &mut Ends, reading: bool) {
    ends.open(Service::Rc);
    let mut offset = 1;
    for len in SIZES {
        let (ours, theirs) = (
            at(LOCAL, offset),
            at(WRITABLE + u8::from(reading), offset + 3),
        );
        let operation = [Operation::Write, Operation::Read][usize::from(reading)];
        ends.post(work(7, operation(theirs), ours, len));
        ends.expect_work(&[7]);
        match reading {
            true => ends.assert_copied(0, ours, theirs, len),
            false => ends.assert_copied(1, theirs, ours, len),
        }
        offset += len + 2;
    }
    assert_eq!(ends.completions[1], []);
}

fn writes_change_only_their_bytes(ends: &mut Ends) {
    copy_each_size(ends, false);
}

fn reads_fetch_their_bytes(ends: &mut Ends) {
    copy_each_size(ends, true);
    // More than may be in flight.
    let (ours, theirs) = (at(WRITABLE, 1), at(READABLE, 5));
    let batch = [1, 2, 3].map(|id| work(id, Operation::Read(theirs), ours, 200_000));
    ends.adapters[0].post(0, &batch).unwrap();
    ends.expect_work(&[1, 2, 3]);
    ends.assert_copied(0, ours, theirs, 200_000);
}

fn atomics_return_the_old_value(ends: &mut Ends) {
    ends.open(Service::Rc);
    let (word, result) = (at(ALL, 16), at(LOCAL, 3));
    ends.regions[1][usize::from(ALL)]
        .0
        .write(16, &5u64.to_ne_bytes());
    for (change, old, new) in [
        (AtomicOp::FetchAdd(1 << 40), 5, 5 + (1 << 40)),
        (AtomicOp::CompareSwap(5, 9), 5 + (1 << 40), 5 + (1 << 40)),
        (AtomicOp::CompareSwap(5 + (1 << 40), !0), 5 + (1 << 40), !0),
        (AtomicOp::FetchAdd(3), !0, 2),
    ] {
        ends.post(work(1, Operation::Atomic(word, change), result, 8));
        ends.expect_work(&[1]);
        assert_eq!(ends.bytes(0, result, 8), u64::to_ne_bytes(old));
        assert_eq!(ends.bytes(1, word, 8), u64::to_ne_bytes(new));
    }
}

fn only_signalled_work_completes(ends: &mut Ends) {
    ends.open_with(Settings {
        send_depth: 4,
        ..Settings::default()
    });
    let write = Operation::Write(at(WRITABLE, 0));
    for round in 0..20 {
        ends.receive(0, round, 0, 8);
        let mut batch = [write, Operation::Send, write, write].map(|operation| Work {
            signalled: false,
            ..work(round, operation, at(LOCAL, 0), 8)
        });
        batch[3].signalled = true;
        ends.adapters[0].post(0, &batch).unwrap();
        ends.expect_work(&[round]);
        ends.expect(1, &[(round, received(8, None))]);
    }
}

fn an_immediate_follows_earlier_writes(ends: &mut Ends) {
    for (service, len) in [
        (Service::Rc, 300_000),
        (Service::Rc, 9),
        (Service::Uc, 5000),
    ] {
        ends.open(service);
        let (first, second, from) = (at(WRITABLE, 1), at(WRITABLE, 400_000), at(LOCAL, 3));
        ends.receive(0, 5, 0, 0);
        ends.post(work(1, Operation::Write(first), from, len));
        ends.post(work(
            2,
            Operation::WriteImmediate(second, 0xfeed_0001),
            from,
            6,
        ));
        ends.expect(1, &[(5, received(6, Some(0xfeed_0001)))]);
        ends.assert_copied(1, first, from, len);
        ends.assert_copied(1, second, from, 6);
        ends.expect_work(&[1, 2]);
    }
}

fn rc_waits_for_a_receive(ends: &mut Ends) {
    for len in [8, 100_000] {
        ends.open(Service::Rc);
        ends.post(send(1, len));
        ends.linger();
        assert_eq!(ends.completions, [[], []]);
        ends.receive(0, 2, 1, len);
        ends.expect(1, &[(2, received(len, None))]);
        ends.expect_work(&[1]);
        ends.assert_copied(1, at(LOCAL, 1), at(LOCAL, 1), len);
    }
}

fn uc_and_ud_drop_what_finds_no_receive(ends: &mut Ends) {
    let cases = [
        (Service::Uc, 8, 0),
        (Service::Uc, 20_000, 0),
        (Service::Ud, 8, UD_HEADER),
    ];
    for (service, len, header) in cases {
        ends.open(service);
        ends.post(send(1, len));
        ends.expect_work(&[1]);
        ends.linger();
        ends.receive(0, 3, 0, 30_000);
        ends.post(send(2, 5));
        ends.expect(1, &[(3, received(header + 5, None))]);
    }
}

fn ud_has_a_header_and_an_mtu(ends: &mut Ends) {
    ends.open(Service::Ud);
    let mtu = Settings::default().mtu as usize;
    ends.receive(0, 1, 0, UD_HEADER + mtu);
    ends.post(send(2, mtu));
    ends.expect(1, &[(1, received(UD_HEADER + mtu, None))]);
    let message = ends.bytes(1, at(LOCAL, UD_HEADER), mtu);
    assert_eq!(message, original(0, at(LOCAL, 2), mtu));

    ends.receive(0, 3, 0, 4 * mtu);
    let _refused_now_or_later = ends.adapters[0].post(0, &[send(4, mtu + 1)]);
    ends.linger();
    assert_eq!(ends.completions[1], []);
}

fn multicast_reaches_each_of_the_peers_queue_pairs(ends: &mut Ends) {
    ends.open_with(Settings {
        service: Service::Ud,
        multicast: true,
        count: 3,
        ..Settings::default()
    });
    let (local, len) = (at(WRITABLE, 0), 100);
    let ours = Receive { id: 9, local, len };
    ends.adapters[0].post_receives(0, &[ours]).unwrap();
    (0..3).for_each(|pair| ends.receive(pair, 1, 100 * pair as usize, 100));
    ends.post(send(2, 7));
    ends.expect(1, &[(1, received(UD_HEADER + 7, None)); 3]);
    for pair in 0..3 {
        let message = ends.bytes(1, at(LOCAL, 100 * pair + UD_HEADER), 7);
        assert_eq!(message, original(0, at(LOCAL, 2), 7));
    }
    ends.linger();
    ends.expect_work(&[2]);
}

fn queue_pairs_do_not_mix(ends: &mut Ends) {
    ends.open_with(Settings {
        count: 2,
        ..Settings::default()
    });
    ends.receive(1, 1, 1, 8);
    ends.post(send(2, 8));
    ends.adapters[0].post(1, &[send(3, 8)]).unwrap();
    ends.step_until(|it| it.completions.iter().all(|found| !found.is_empty()));
    let found = ends.completions.each_ref().map(|it| (it[0].id, it[0].pair));
    assert_eq!(found, [(3, 1), (1, 1)]);
    ends.assert_copied(1, at(LOCAL, 1), at(LOCAL, 3), 8);
}

fn unexposed_bytes_are_out_of_reach(ends: &mut Ends) {
    let add = |place| Operation::Atomic(place, AtomicOp::FetchAdd(1));
    for (operation, len) in [
        (Operation::Write(at(LOCAL, 0)), 8),
        (Operation::Write(at(READABLE, 0)), 200_000),
        (Operation::Write(at(WRITABLE, REGION_BYTES - 7)), 8),
        (Operation::Write(at(WRITABLE, usize::MAX - 3)), 8),
        (Operation::Write(at(WRITABLE + 4, 0)), 8),
        (Operation::Read(at(LOCAL, 0)), 8),
        (Operation::Read(at(WRITABLE, 0)), 8),
        (Operation::Read(at(READABLE, REGION_BYTES - 7)), 8),
        (add(at(WRITABLE, 0)), 8),
        (add(at(ALL, 4)), 8),
        (add(at(ALL, 0)), 4),
    ] {
        ends.open(Service::Rc);
        let forbidden = work(1, operation, at(LOCAL, 0), len);
        if ends.adapters[0].post(0, &[forbidden]).is_ok() {
            ends.step_until(|it| it.failures[0].is_some() || !it.completions[0].is_empty());
        }
        assert_eq!(ends.completions[0], [], "{operation:?}");
        for (end, region) in [
            (0, LOCAL),
            (1, LOCAL),
            (1, WRITABLE),
            (1, READABLE),
            (1, ALL),
        ] {
            let (start, all) = (at(region, 0), REGION_BYTES);
            assert!(ends.bytes(end, start, all) == original(end, start, all));
        }
    }
}

fn a_message_too_long_for_its_receive_fails_both_ends(ends: &mut Ends) {
    for len in [9, 100_000] {
        ends.open(Service::Rc);
        ends.receive(0, 1, 0, len - 1);
        ends.post(send(2, len));
        ends.step_until(|it| it.failures.iter().all(Option::is_some));
        assert_eq!(ends.completions, [[], []]);
        let after = at(LOCAL, len - 1);
        assert_eq!(ends.bytes(1, after, 1), original(1, after, 1));
    }
}

fn bad_posts_and_addresses_are_refused(ends: &mut Ends) {
    let (ours, read) = (at(LOCAL, 0), Operation::Read(at(READABLE, 0)));
    let write = Operation::Write(at(WRITABLE, 0));
    for (service, bad) in [
        (Service::Rc, work(1, write, at(LOCAL, REGION_BYTES - 7), 8)),
        (Service::Rc, work(1, write, at(ALL + 1, 0), 8)),
        (Service::Uc, work(1, read, ours, 8)),
        (Service::Ud, work(1, write, ours, 8)),
    ] {
        ends.open(service);
        assert!(ends.adapters[0].post(0, &[bad]).is_err(), "{bad:?}");
    }
    ends.open(Service::Rc);
    assert!(ends.adapters[0].post(1, &[send(1, 8)]).is_err());
    for junk in ["", "junk", "0:0:0:0", "é,=/"] {
        let adapter = &mut ends.adapters[0];
        adapter
            .open(&Settings::default(), &ends.regions[0])
            .unwrap();
        assert!(adapter.connect(junk).is_err(), "{junk:?}");
    }
}

fn a_completion_wakes_a_sleeper(ends: &mut Ends) {
    ends.open(Service::Rc);
    for id in 0..3 {
        ends.receive(0, id, 0, 8);
        ends.linger();
        ends.adapters[1].arm();
        ends.adapters[1].poll(&mut ends.completions[1]).unwrap();
        ends.post(send(id, 8));
        ends.adapters[0].poll(&mut ends.completions[0]).unwrap();
        let descriptors = ends.adapters[1].descriptors();
        assert!(descriptors.is_empty() || wait::until_readable(descriptors, Some(PATIENCE)));
        ends.adapters[1].woke();
        ends.expect(1, &[(id, received(8, None))]);
        ends.expect_work(&[id]);
    }
}
