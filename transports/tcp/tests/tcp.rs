//! The tcp transport, on loopback.

#[path = "../../../kernel-sim/tests/common/mod.rs"]
mod common;

use common::{Log, in_a_process_of_its_own, use_up_descriptors};
use devmpi_tcp::Tcp;
use kernel_sim::memory::{Buffer, Kind};
use kernel_sim::open::Options;
use kernel_sim::transport::{Transfer, Transport};
use kernel_sim::{Port, Rank};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

fn options() -> Options {
    Options {
        transport: Some("tcp".into()),
        interface: Some("lo".into()),
        ..Options::default()
    }
}

kernel_sim::conformance_tests!(|size| {
    let start = |rank| vec![Box::new(Tcp::new(rank, size, &options()).unwrap()) as _];
    Port::introduce((0..size).map(start).collect())
});

/// One rank of two.
struct Side {
    tcp: Tcp,
    peer: Rank,
    log: Log,
}

impl Side {
    fn new(rank: Rank, peer_timeout: u64) -> Self {
        let options = Options {
            peer_timeout: Duration::from_secs(peer_timeout),
            ..options()
        };
        let (tcp, log) = (Tcp::new(rank, 2, &options).unwrap(), Log::default());
        let peer = 1 - rank;
        Self { tcp, peer, log }
    }

    /// Both have connected, and neither has looked at its listener.
    fn pair(peer_timeout: u64) -> [Self; 2] {
        let [mut low, mut high] = [0, 1].map(|rank| Self::new(rank, peer_timeout));
        low.tcp.connect(1, &high.tcp.address());
        high.tcp.connect(0, &low.tcp.address());
        [low, high]
    }

    fn poll(&mut self) {
        if !self.tcp.poll(true, &mut self.log) {
            std::thread::yield_now();
        }
    }

    #[track_caller]
    fn until(&mut self, mut has_happened: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !has_happened(self) {
            self.poll();
            assert!(start.elapsed().as_secs() < 60, "{:?}", self.log.loss);
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        self.until(|side| side.tcp.send(side.peer, [0; 3], bytes));
    }

    fn offer(&mut self, len: usize) {
        self.until(|side| side.tcp.offer(side.peer, [0; 3], transfer(len)).is_ok());
    }

    fn pull(&mut self, len: usize) {
        self.until(|side| !side.log.offers.is_empty());
        (self.tcp).pull(self.peer, self.log.offers.remove(0), transfer(len));
    }

    /// Sends until the peer's window is full, and returns how many messages that took.
    fn fill(&mut self) -> usize {
        let (mut sent, mut refusals) = (0, 0);
        while refusals < 1000 {
            match self.tcp.send(self.peer, [0; 3], &[7; 50_000]) {
                true => (sent, refusals) = (sent + 1, 0),
                false => refusals += 1,
            }
            self.poll();
        }
        sent
    }

    fn loss(&mut self) -> String {
        self.until(|side| side.log.loss.is_some());
        self.log.loss.clone().unwrap()
    }

    /// A field of its address: version, caller_key, answer, socket, node.
    fn field(&self, index: usize) -> String {
        self.tcp.address().split('/').nth(index).unwrap().into()
    }

    fn visit(&self, bytes: &[u8]) -> TcpStream {
        let mut visitor = TcpStream::connect(self.field(3)).unwrap();
        visitor.write_all(bytes).unwrap();
        visitor
    }

    fn key(&self) -> u128 {
        u128::from_str_radix(&self.field(1), 16).unwrap()
    }

    /// A bare socket that it takes for its peer.
    fn impostor(&self) -> TcpStream {
        self.visit(&greeting(self.peer, self.key()))
    }
}

fn transfer(len: usize) -> Transfer {
    let payload = Buffer::new(Kind::Malloc, len).unwrap().into();
    let (id, len) = (0, len as u64);
    Transfer { id, len, payload }
}

fn greeting(rank: Rank, key: u128) -> Vec<u8> {
    let words = [1, 1, rank].map(u32::to_be_bytes);
    [words.as_flattened(), &key.to_be_bytes(), &[0; 8]].concat()
}

const MESSAGE: u32 = 1;
const OFFER: u32 = 2;
const PULL: u32 = 3;
const DATA: u32 = 4;
const FAULT: u32 = 5;

fn frame(kind: u32, len: u32, body: &[u8]) -> Vec<u8> {
    [&(kind << 24 | len).to_be_bytes()[..], &[0; 12], body].concat()
}

fn span(kind: u32, token: u32, len: u64) -> Vec<u8> {
    let body = [&token.to_be_bytes()[..], &len.to_be_bytes()].concat();
    frame(kind, 12, &body)
}

fn is_closed(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    !matches!(socket.read(&mut [0]), Err(error) if error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_lone_message_leaves_at_once_and_the_rest_of_a_burst_on_flush() {
    let mut side = Side::new(0, 30);
    let mut peer = side.impostor();
    side.send(b"first");
    assert!(side.tcp.send(1, [0; 3], b"again"));
    let mut bytes = [0; 36 + 21];
    peer.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes[36..], frame(MESSAGE, 5, b"first"));
    assert!(!is_closed(&peer), "nothing more has come");
    side.tcp.flush();
    peer.set_nonblocking(false).unwrap();
    peer.read_exact(&mut bytes[36..]).unwrap();
    assert_eq!(bytes[36..], frame(MESSAGE, 5, b"again"));
}

#[test]
fn messages_that_are_not_yet_wanted_are_left_for_later_polls_and_come_before_the_loss() {
    let mut side = Side::new(0, 30);
    side.log.is_reluctant = true;
    let mut peer = side.impostor();
    peer.write_all(&frame(MESSAGE, 1, b"x").repeat(9)).unwrap();
    drop(peer);
    for count in 1..=9 {
        side.until(|side| side.log.messages.len() >= count);
        assert_eq!((side.log.messages.len(), &side.log.loss), (count, &None));
    }
    side.loss();
}

#[test]
fn a_message_passes_a_large_transfer() {
    let [mut low, mut high] = Side::pair(30);
    low.offer(64 << 20);
    high.pull(64 << 20);
    for _ in 0..4 {
        low.poll();
        high.poll();
    }
    low.send(b"urgent");
    high.until(|high| {
        low.poll();
        !high.log.messages.is_empty()
    });
    assert_eq!(high.log.ends, []);
    high.until(|high| {
        low.poll();
        high.log.ends == [Ok("socket")]
    });
}

#[test]
fn a_peer_with_a_full_window_is_not_lost_and_order_survives_connecting_at_once() {
    let [mut low, mut high] = Side::pair(2);
    // Neither polls, so this goes on the socket that will lose.
    let early = high.tcp.send(0, [0; 3], b"early");
    let sent = usize::from(early) + high.fill();
    std::thread::sleep(Duration::from_secs(4));
    low.until(|low| {
        high.poll();
        low.log.messages.len() == sent
    });
    assert_eq!(low.log.messages[0] == b"early", early);
    assert_eq!((low.log.loss, high.log.loss), (None, None));
}

#[test]
fn a_drop_delivers_in_spite_of_unread_and_later_input() {
    let [mut low, mut high] = Side::pair(30);
    let sent = low.fill();
    high.send(b"unread");
    let dropping = std::thread::spawn(move || drop(low));
    high.until(|high| {
        high.tcp.send(0, [0; 3], b"late");
        high.log.loss.is_some()
    });
    assert_eq!(high.log.messages.len(), sent);
    dropping.join().unwrap();
}

#[test]
fn a_rank_out_of_descriptors_tells_both_ends_why_and_takes_later_peers() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    // With one left, the stream is accepted and the keepalive is not.
    for left in [0, 1] {
        let [mut full, mut refused, mut later, mut unable] = [0, 1, 2, 3].map(|rank| Side {
            tcp: Tcp::new(rank, 4, &options()).unwrap(),
            peer: 0,
            log: Log::default(),
        });
        refused.tcp.connect(0, &full.tcp.address());
        refused.send(b"too soon");
        let mut files = use_up_descriptors();
        unable.tcp.connect(0, &full.tcp.address());
        assert!(unable.loss().starts_with("this rank has too many open"));
        files.truncate(files.len() - left);
        assert!(full.loss().starts_with("this rank has too many open"));
        assert!(refused.loss().starts_with("it has too many open"));

        drop(files);
        later.tcp.connect(0, &full.tcp.address());
        later.send(b"welcome");
        full.until(|full| full.log.messages.last().is_some_and(|it| it == b"welcome"));
    }
}

#[test]
fn the_longest_peer_timeout_is_one_that_the_kernel_takes() {
    let [mut low, mut high] = Side::pair(86_400);
    low.send(b"patient");
    high.until(|high| high.log.messages == [b"patient"]);
}

#[test]
fn a_drop_waits_for_a_peer_that_computes_past_the_timeout_and_says_so_once() {
    if let Some(errors) = in_a_process_of_its_own() {
        let notices = errors.matches("rank 0 is closing, and waits for rank 1");
        return assert_eq!(notices.count(), 1, "{errors}");
    }
    let [mut low, mut high] = Side::pair(2);
    let sent = low.fill();
    assert!(low.tcp.say_last([0; 3]));
    let dropping = std::thread::spawn(move || drop(low));
    std::thread::sleep(Duration::from_secs(4));
    high.loss();
    assert_eq!(high.log.messages.len(), sent + 1);
    dropping.join().unwrap();
}

#[test]
fn last_words_reach_a_peer_that_was_never_heard() {
    let [mut low, mut high] = [0, 1].map(|rank| Side::new(rank, 30));
    high.tcp.connect(0, &low.tcp.address());
    high.send(b"unread");
    assert!(low.tcp.say_last([0; 3]));
    drop(low);
    high.loss();
    assert_eq!(high.log.messages, [b""]);
}

#[test]
fn two_ranks_with_full_windows_may_close_at_once() {
    let [mut low, mut high] = Side::pair(30);
    low.fill();
    while high.tcp.send(0, [0; 3], &[7; 50_000]) {}
    let drops = [low, high].map(|side| std::thread::spawn(move || drop(side)));
    Side::new(0, 30).until(|_| drops.iter().all(|it| it.is_finished()));
}

#[test]
fn strangers_are_turned_away_and_disturb_nothing() {
    let [mut low, mut high] = [0, 1].map(|rank| Side::new(rank, 2));
    let message = frame(MESSAGE, 6, b"forged");
    let (key, wrong_key) = (low.key(), low.key() ^ 1);
    let mut strangers = vec![low.visit(&[0xa5; 999]), low.visit(&greeting(1, key)[..20])];
    for (rank, key) in [(1, wrong_key), (0, key), (2, key), (u32::MAX, key)] {
        strangers.push(low.visit(&[greeting(rank, key), message.clone()].concat()));
    }
    strangers.extend((0..100).map(|_| low.visit(b"")));
    high.tcp.connect(0, &low.tcp.address());
    high.send(b"true");
    low.until(|low| !low.log.messages.is_empty());
    // Even a holder of the key cannot take over a queue pair.
    strangers.push(low.visit(&[greeting(1, key), message].concat()));
    low.until(|_| strangers.iter().all(is_closed));
    high.send(b"true");
    high.tcp.flush();
    low.until(|low| low.log.messages.len() == 2);
    assert_eq!(low.log.messages, [b"true"; 2]);
    assert_eq!(low.log.loss, None);
}

#[test]
fn frames_that_no_rank_sends_lose_the_peer_and_return_the_buffers() {
    for (bad, complaint) in [
        (frame(0, 0, b""), "makes no sense"),
        (frame(MESSAGE, 65537, b""), "too long"),
        (frame(OFFER, 3, b"abc"), "damaged"),
        (span(PULL, 1, 1), "not offered"),
        (span(PULL, 0, 101), "not offered"),
        ([span(PULL, 0, 1), span(PULL, 0, 1)].concat(), "not offered"),
        (frame(DATA, 100_001, b""), "not pulled"),
        (frame(DATA, 63, b""), "not pulled"),
        (frame(DATA, 0, b""), "not pulled"),
        (frame(FAULT, 0, b"").repeat(2), "makes no sense"),
    ] {
        let mut side = Side::new(0, 30);
        let mut peer = side.impostor();
        peer.write_all(&span(OFFER, 0, u64::MAX)).unwrap();
        side.offer(100);
        side.pull(100_000);
        peer.write_all(&bad).unwrap();
        let why = side.loss();
        assert!(why.contains(complaint), "{why}");
        assert_eq!(side.log.ends.len(), 2, "{why}");
    }
}

#[test]
fn a_flood_of_offers_is_cut_off() {
    let mut side = Side::new(0, 30);
    let mut peer = side.impostor();
    let flood = span(OFFER, 0, 1).repeat((1 << 20) + 1);
    let flooding = std::thread::spawn(move || (peer.write_all(&flood), peer));
    assert_eq!(side.loss(), "it sent too many offers");
    assert_eq!(side.log.offers.len(), 1 << 20);
    flooding.join().unwrap().0.unwrap();
}

#[test]
fn pulling_a_flood_of_offers_does_not_let_it_go_on() {
    const BATCH: usize = 1 << 10;
    // The peer never reads. It leaves the pulls unanswered, or guesses their answers.
    for answer in [Vec::new(), frame(DATA, 0, b"")] {
        let mut side = Side::new(0, 30);
        let mut peer = side.impostor();
        peer.set_nodelay(true).unwrap();
        let (offers, answers) = (span(OFFER, 0, 1).repeat(BATCH), answer.repeat(BATCH));
        for batch in 0.. {
            assert!(batch * BATCH < 4 << 20, "the peer is still not lost");
            peer.write_all(&offers).unwrap();
            side.until(|side| side.log.offers.len() == BATCH || side.log.loss.is_some());
            if side.log.loss.is_some() {
                break;
            }
            for offer in side.log.offers.drain(..) {
                let (id, len, payload) = (0, 0, Default::default());
                side.tcp.pull(1, offer, Transfer { id, len, payload });
            }
            peer.write_all(&answers).unwrap();
        }
        assert_eq!(side.loss(), "it sent too many offers");
    }
}

/// A rank that connects `places` and expects `answer` there.
fn caller(places: &str, caller_key: &str, answer: &str) -> Side {
    let mut side = Side::new(1, 30);
    let address = format!("1/{caller_key}/{answer}/{places}/{}", side.field(4));
    side.tcp.connect(0, &address);
    side
}

#[test]
fn a_listener_without_the_key_is_not_believed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut side = caller(&listener.local_addr().unwrap().to_string(), "a", "b");
    side.send(b"hello");
    let (mut stream, _) = listener.accept().unwrap();
    let forged = [greeting(0, 0xa), frame(MESSAGE, 0, b"")].concat();
    stream.write_all(&forged).unwrap();
    assert_eq!(side.loss(), "it sent a greeting without the job's key");
    assert!(side.log.messages.is_empty());
}

#[test]
fn an_address_that_refuses_gives_way_to_the_next() {
    // Bound, so that nobody else has the port, but not listening.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let place = closed
        .local_addr()
        .map(|it| it.as_socket())
        .unwrap()
        .unwrap();
    let why = caller(&place.to_string(), "a", "b").loss();
    assert!(
        why.contains(&format!("{place} (connection refused)")),
        "{why}"
    );

    let mut low = Side::new(0, 30);
    let places = format!("{place},{}", low.field(3));
    caller(&places, &low.field(1), &low.field(2)).send(b"found");
    low.until(|low| low.log.messages == [b"found"]);
}

#[test]
fn an_address_that_cannot_be_used_says_why() {
    for (address, complaint) in [
        (
            "2/whatever",
            "version 2 of the tcp transport, and this rank 1",
        ),
        ("1/a/b/nowhere/there", "damaged"),
        ("1/a/b/127.0.0.1:1/there", "another --interface"),
    ] {
        let mut side = Side::new(0, 30);
        side.tcp.connect(1, address);
        let why = side.loss();
        assert!(why.contains(complaint), "{why}");
    }
}
