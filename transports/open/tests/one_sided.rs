//! What `shm` does by itself, and transports whose one-sided operations end later.

use kernel_sim::memory::{Buffer, Kind, SharedBytes, locate};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Software, conformance};
use kernel_sim::rma::{Error, Key, Operation, Place, Rma, Settings, Work};
use kernel_sim::transport::{
    Access, AtomicOp, Completions, Header, Offer, OneSided, RemoteRegion, Request, Started, Token,
    Transfer, Transport,
};
use kernel_sim::{Port, Rank};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const SIZE: usize = 1 << 20;
const START: Place = Place {
    region: 0,
    offset: 0,
};

fn ports(transport: &str) -> Vec<Port> {
    let options = Options {
        transport: Some(transport.into()),
        interface: Some("lo".into()),
        ..Options::default()
    };
    devmpi_transports::group(2, &options).unwrap()
}

/// One rank, with one region that its peer may use in any way.
struct End {
    port: Port,
    rma: Rma,
    region: SharedBytes,
    key: Key,
}

impl End {
    fn pair(transport: &str) -> [Self; 2] {
        let mut ends = ports(transport).into_iter().map(|mut port| {
            let (mut rma, region) = (Rma::default(), SharedBytes::new(SIZE).unwrap());
            let settings = Settings {
                peer: 1 - port.rank(),
                streams: 1,
                fetches: 4,
                backlog: 1 << 20,
                ..Settings::default()
            };
            let epoch = rma.open(&mut port, settings);
            let key = rma.register(&mut port, &region, Access::All).unwrap();
            (
                epoch,
                Self {
                    port,
                    rma,
                    region,
                    key,
                },
            )
        });
        let [(one, mut first), (other, mut second)] = [(); 2].map(|()| ends.next().unwrap());
        first.rma.connect(&mut first.port, other, &[second.key]);
        second.rma.connect(&mut second.port, one, &[first.key]);
        [first, second]
    }

    fn post(&mut self, operation: Operation, offset: usize, len: usize) {
        let work = Work {
            id: 0,
            operation,
            local: Place { offset, ..START },
            len,
            signalled: true,
        };
        self.rma.post(&mut self.port, 0, &work).unwrap();
    }

    /// How many completions one poll finds.
    fn poll(&mut self) -> Result<usize, Error> {
        let mut completions = Vec::new();
        self.rma.poll(&mut self.port, &mut completions)?;
        Ok(completions.len())
    }
}

#[test]
fn shm_needs_nothing_from_its_target() {
    let [mut ours, theirs] = End::pair("shm");
    ours.region.write(0, &vec![7; SIZE]);
    ours.post(Operation::Write(START), 0, SIZE);
    theirs.region.store(9, 8);
    ours.post(Operation::Read(START), 0, SIZE);
    ours.post(Operation::Atomic(START, AtomicOp::FetchAdd(1)), 16, 8);
    // Without 64-bit atomics between processes, the target does them.
    let done = if AtomicOp::IS_LOCK_FREE { 3 } else { 0 };
    assert_eq!(ours.poll(), Ok(done));
    assert_eq!(theirs.region.load(SIZE - 1) == 7, done > 0);
    assert_eq!(ours.region.load(9) == 8, done > 0);
}

#[test]
fn atomics_lose_nothing_to_the_owners_own() {
    const COUNT: u64 = 3000;
    for transport in ["shm", "tcp"] {
        let [mut ours, mut theirs] = End::pair(transport);
        let (add, region) = (AtomicOp::FetchAdd(1), theirs.region.clone());
        let owner = std::thread::spawn(move || (0..COUNT).for_each(|_| _ = add.apply(&region, 0)));
        for index in 0..COUNT as usize {
            ours.post(Operation::Atomic(START, add), 8 * index, 8);
        }
        let mut finished = 0;
        while finished < COUNT as usize {
            finished += ours.poll().unwrap() + theirs.poll().unwrap();
        }
        owner.join().unwrap();
        let word = |region, offset| AtomicOp::FetchAdd(0).apply(region, offset);
        assert_eq!(word(&theirs.region, 0), 2 * COUNT);
        let olds = (0..COUNT as usize).map(|index| word(&ours.region, 8 * index));
        assert!(olds.is_sorted_by(|a, b| a < b));
    }
}

#[test]
fn a_forged_key_reaches_nothing_more() {
    let buffer = Buffer::new(Kind::Device, 4096).unwrap();
    let extent = locate(&buffer[..]).unwrap();
    let (segment, offset) = (
        extent.segment().id(),
        extent.offset_in_segment(buffer.source()),
    );
    let [mut ours, mut theirs] = End::pair("shm");
    // An offer has the peer map the buffer's segment.
    let payload = Buffer::new(Kind::Device, 4096).unwrap().into();
    let source = Transfer {
        id: 0,
        len: 4096,
        payload,
    };
    theirs.port.offer(0, [0; 3], source).unwrap();
    ours.region.write(0, &[7; 16]);

    let size = u64::MAX;
    let token = Some([segment.into(), offset as u64]);
    let keys = [
        Key { size, ..theirs.key },
        Key {
            token,
            size: 16,
            ..theirs.key
        },
    ];
    ours.rma.connect(&mut ours.port, 1, &keys);
    ours.post(
        Operation::Write(Place {
            region: 1,
            offset: 0,
        }),
        0,
        16,
    );
    let offset = SIZE - 8;
    ours.post(Operation::Write(Place { offset, ..START }), 0, 16);
    let failure = loop {
        let _fails_too = theirs.poll();
        match ours.poll() {
            Ok(completions) => assert_eq!(completions, 0),
            Err(failure) => break failure.0,
        }
    };
    assert!(failure.contains("remote access error"), "{failure}");
    assert_eq!((buffer[0], theirs.region.load(offset)), (0, 0));
}

type Job = Box<dyn FnOnce() -> u32 + Send>;
type Pending = Arc<Mutex<Vec<Job>>>;

/// `shm`, but like a card it does two operations at a time, and the later one first.
struct Deferred {
    shm: Port,
    pending: Pending,
    polls: u32,
}

static DEFERRED: AtomicUsize = AtomicUsize::new(0);
static REGISTERED: AtomicUsize = AtomicUsize::new(0);

impl Deferred {
    fn shm(&mut self) -> &mut dyn Transport {
        self.shm.route(1 - self.shm.rank()).unwrap()
    }
}

struct DeferredRegion(Arc<Mutex<Box<dyn RemoteRegion>>>, Pending);

impl DeferredRegion {
    fn defer(
        &self,
        request: &Request,
        start: impl FnOnce(&mut dyn RemoteRegion, &Request) -> Option<Started> + Send + 'static,
    ) -> Option<Started> {
        let mut pending = self.1.lock().unwrap();
        if pending.len() == 2 {
            return Some(Started::NoRoom);
        }
        let (region, local) = (self.0.clone(), request.local.clone());
        let Request {
            offset,
            local_offset,
            len,
            id,
            ..
        } = *request;
        pending.push(Box::new(move || {
            let local = &local;
            let request = Request {
                offset,
                local,
                local_offset,
                len,
                id,
            };
            let started = start(&mut **region.lock().unwrap(), &request);
            assert_eq!(started, Some(Started::Done));
            id
        }));
        DEFERRED.fetch_add(1, Relaxed);
        Some(Started::Pending)
    }
}

impl RemoteRegion for DeferredRegion {
    fn put(&mut self, request: &Request) -> Option<Started> {
        self.defer(request, |region, it| region.put(it))
    }
    fn get(&mut self, request: &Request) -> Option<Started> {
        self.defer(request, |region, it| region.get(it))
    }
    fn atomic(&mut self, request: &Request, change: AtomicOp) -> Option<Started> {
        AtomicOp::IS_LOCK_FREE
            .then(|| self.defer(request, move |region, it| region.atomic(it, change)))?
    }
}

impl OneSided for Deferred {
    fn register(&mut self, peer: Rank, region: &SharedBytes, access: Access) -> Option<Token> {
        let token = self.shm().one_sided()?.register(peer, region, access)?;
        REGISTERED.fetch_add(1, Relaxed);
        Some(token)
    }
    fn deregister(&mut self, _: Token) {
        REGISTERED.fetch_sub(1, Relaxed);
    }
    fn attach(
        &mut self,
        peer: Rank,
        token: Token,
        size: u64,
        _: bool,
    ) -> Option<Box<dyn RemoteRegion>> {
        let region = self.shm().one_sided()?.attach(peer, token, size, false)?;
        Some(Box::new(DeferredRegion(
            Arc::new(region.into()),
            self.pending.clone(),
        )))
    }
}

impl Transport for Deferred {
    fn name(&self) -> &'static str {
        "deferred"
    }
    fn address(&self) -> String {
        String::new()
    }
    fn reaches(&self, _: &str) -> bool {
        true
    }
    fn connect(&mut self, _: Rank, _: &str) {}
    fn send_limit(&self) -> usize {
        4096
    }
    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.shm().send(peer, header, bytes)
    }
    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        self.shm().offer(peer, header, source)
    }
    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        self.shm().pull(peer, offer, sink);
    }
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }
    fn poll(&mut self, _: bool, completions: &mut dyn Completions) -> bool {
        // A message that was sent meanwhile has time to overtake.
        self.polls += 1;
        let is_due = |_: &mut Job| self.polls.is_multiple_of(100);
        if let Some(job) = self.pending.lock().unwrap().pop_if(is_due) {
            let (id, len, payload) = (job(), 0, Default::default());
            completions.transferred(Transfer { id, len, payload }, Ok("deferred"));
        }
        self.shm.poll(completions)
    }
    fn arm(&mut self) -> Option<Duration> {
        Some(Duration::ZERO)
    }
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

#[test]
fn operations_that_end_later_and_out_of_order_conform() {
    let defer = |shm| {
        let (pending, polls) = Default::default();
        vec![Box::new(Deferred {
            shm,
            pending,
            polls,
        }) as Box<dyn Transport>]
    };
    let ports = Port::introduce(ports("shm").into_iter().map(defer).collect());
    let mut adapters = (ports.into_iter().zip([1, 0])).map(|(it, peer)| Software::new(it, peer));
    let [mut first, mut second] = [(); 2].map(|()| adapters.next().unwrap().unwrap());
    conformance::run(
        conformance::ONE_SIDED,
        [&mut first, &mut second],
        &mut || {},
    );
    assert!(DEFERRED.load(Relaxed) > 20);
    first.turn_to(1).and(second.turn_to(0)).unwrap();
    assert_eq!(REGISTERED.load(Relaxed), 0);
}
