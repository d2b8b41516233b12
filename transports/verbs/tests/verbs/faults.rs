//! Peers that are slow, mismatched, broken or cut off.

use crate::support::*;
use devmpi_verbs::{Card, Verbs};
use kernel_sim::memory::{Chunks, Fault, Kind};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Access, Adapter, Operation, Region, Settings, Work};
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use serde_json::{Value, json};
use std::process::Command;
use std::time::{Duration, Instant};
use tcp::Tcp;

const IMPATIENT: Duration = Duration::from_secs(3);

fn impatient() -> Options {
    Options {
        peer_timeout: IMPATIENT,
        ..options()
    }
}

fn with_gid(gid_index: Option<u8>) -> Options {
    Options {
        gid_index,
        ..options()
    }
}

fn gid_index(end: &Verbs) -> String {
    let mut settings = end.settings().into_iter();
    settings.find(|it| it.0 == "gid_index").unwrap().1
}

#[track_caller]
fn assert_says(loss: &Option<String>, words: &str) {
    assert!(
        loss.as_ref().is_some_and(|it| it.contains(words)),
        "{loss:?}"
    );
}

#[test]
fn a_peer_that_computes_is_not_lost_before_or_after_the_handshake() {
    let (mut early, mut late) = (
        Two::with([impatient(), impatient()]),
        Two::connected(impatient()),
    );
    let (start, mut sent) = (Instant::now(), [0, 0]);
    // The connected sender uses up its credit.
    while sent[1] < 100 || start.elapsed() < IMPATIENT + Duration::from_secs(2) {
        for (two, sent) in [&mut early, &mut late].into_iter().zip(&mut sent) {
            *sent += usize::from(two.ends[0].send(1, HEADER, b""));
            assert_eq!(two.poll(0).loss, None);
        }
    }
    for (two, sent) in [early, late].iter_mut().zip(sent) {
        two.until(|two| two.heard[1].messages == sent);
        assert_eq!(
            two.carry(
                filled(Kind::Device, READ_BYTES, 1),
                filled(Kind::Device, READ_BYTES, 0)
            )
            .1,
            READ
        );
        assert_eq!(two.heard[1].messages, sent);
    }
}

#[test]
fn nothing_is_accepted_until_the_card_can_carry_them() {
    let mut two = Two::with([options(), options()]);
    // Enough for its own kernel to make the TCP connection.
    for _ in 0..50 {
        two.poll(0);
        std::thread::sleep(Duration::from_millis(10));
    }
    let source = transfer(filled(Kind::Malloc, 8, 1));
    assert!(two.ends[0].offer(1, HEADER, source).is_err());
    assert!(!two.ends[0].send(1, HEADER, b""));

    two.send(b"there");
    // Neither looks at TCP again, so the card must carry both.
    two.tend = false;
    two.until(|two| two.heard[1].messages == 1);
    assert!(two.ends[1].send(0, HEADER, b"back"));
    two.until(|two| two.heard[0].messages == 1);
}

#[test]
fn a_rank_that_has_used_all_its_credit_can_close_while_its_peer_computes() {
    let mut two = Two::connected(options());
    let sent = (0..)
        .take_while(|_| two.ends[0].send(1, HEADER, &[7; 8]))
        .count();
    assert!(sent > 64 && two.ends[0].say_last(HEADER));
    let [sender, mut receiver] = two.ends;
    drop(sender);
    let heard = &mut two.heard[1];
    until(|| receiver.poll(true, heard) && heard.loss.is_some());
    assert_eq!(heard.messages, sent + 1);
}

#[test]
fn last_words_reach_a_peer_whose_hello_was_never_answered() {
    let mut two = Two::with([options(), options()]);
    for _ in 0..20 {
        two.poll(0);
        std::thread::sleep(Duration::from_millis(10));
    }
    let [mut caller, mut leaver] = two.ends;
    assert!(leaver.say_last(HEADER));
    drop(leaver);
    let heard = &mut two.heard[0];
    until(|| caller.poll(true, heard) && heard.loss.is_some());
    assert_eq!(heard.messages, 1);
}

#[test]
fn on_soft_roce_an_end_that_chose_no_gid_follows_the_one_that_did() {
    let mut two = Two::with([with_gid(Some(0)), with_gid(None)]);
    assert_eq!(gid_index(&two.ends[1]), "1");
    assert_eq!(
        two.carry(
            filled(Kind::Device, READ_BYTES, 1),
            filled(Kind::Device, READ_BYTES, 0)
        )
        .1,
        READ
    );
    assert_eq!(gid_index(&two.ends[1]), "0");
}

#[test]
fn on_soft_roce_gids_of_different_kinds_are_named_at_both_ends() {
    let mut two = Two::with([with_gid(Some(0)), with_gid(Some(1))]);
    two.until(|two| two.heard.iter().all(|heard| heard.loss.is_some()));
    for words in ["wrong GID", "link-local", "IPv4", "--gid-index"] {
        two.heard
            .iter()
            .for_each(|heard| assert_says(&heard.loss, words));
    }
}

/// The bodies of the control messages that a mock is sent.
#[derive(Default)]
struct Bodies(Vec<Vec<u8>>);

impl Completions for Bodies {
    fn received(&mut self, _: u32, _: Header, bytes: &[u8]) -> bool {
        self.0.push(bytes.into());
        true
    }

    fn offered(&mut self, _: u32, _: Header, _: Offer) {}

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {}

    fn lost(&mut self, _: u32, _: &str) {}
}

/// A real rank 1, and a rank 0 that says and posts whatever it is told to.
struct Mock {
    real: Verbs,
    heard: Heard,
    tcp: Tcp,
    bodies: Bodies,
    card: Card,
    region: Region,
    hello: String,
}

impl Mock {
    fn new() -> Self {
        let real = Verbs::new(1, 2, &options()).unwrap();
        let mut tcp = Tcp::new(0, 2, &options()).unwrap();
        tcp.connect(1, &real.address());
        let (mut card, region) = (Card::open(&options()).unwrap(), Region::new(4096).unwrap());
        let settings = Settings {
            mtu: card.limits().mtu,
            ..Settings::default()
        };
        let address = card.open(&settings, &[(region.clone(), Access::Local)]);
        let address = address.unwrap();
        let address: Value = serde_json::from_str(&address[address.find('{').unwrap()..]).unwrap();
        let hello = json!({
            "control": tcp.address(),
            "receives": 16,
            "rails": [{
                "port": address["port"],
                "number": address["numbers"][0],
                "first_packet": address["nonce"],
            }],
        });
        let (heard, bodies) = Default::default();
        Self {
            real,
            heard,
            tcp,
            bodies,
            card,
            region,
            hello: hello.to_string(),
        }
    }

    /// After the handshake.
    fn ready() -> Self {
        let mut mock = Self::new();
        mock.say([0, 3, 0], &mock.hello.clone());
        mock.until(|mock| mock.bodies.0.len() == 2);
        let hello: Value = serde_json::from_slice(&mock.bodies.0[0]).unwrap();
        let hello = &hello["rails"][0];
        let address = json!({
            "port": hello["port"],
            "nonce": hello["first_packet"],
            "numbers": [hello["number"]],
            "keys": [],
        });
        mock.card.connect(&address.to_string()).unwrap();
        mock
    }

    fn until(&mut self, has_happened: impl Fn(&Self) -> bool) {
        until(|| {
            self.tcp.poll(true, &mut self.bodies);
            self.real.poll(true, &mut self.heard);
            has_happened(self)
        });
    }

    fn say(&mut self, header: Header, body: &str) {
        assert!(self.tcp.send(1, header, body.as_bytes()));
        self.tcp.flush();
    }

    fn post(&mut self, frame: &[u8]) {
        self.region.write(0, frame);
        let send = Work {
            id: 0,
            operation: Operation::Send,
            local: Default::default(),
            len: frame.len(),
            signalled: false,
        };
        self.card.post(0, &[send]).unwrap();
    }

    #[track_caller]
    fn is_lost_for(&mut self, words: &str) {
        self.until(|mock| mock.heard.loss.is_some());
        assert_says(&self.heard.loss, words);
    }
}

const OFFER: u32 = 1;
const CHUNK: u32 = 4;
const PART: u32 = 7;

fn frame(words: [u32; 4]) -> Vec<u8> {
    words.map(u32::to_le_bytes).concat()
}

#[test]
fn another_version_is_refused_with_the_remedy() {
    let mut mock = Mock::new();
    mock.say([0, 99, 0], "");
    mock.is_lost_for("versions 3 and 99 of the verbs protocol: run the same build");
}

#[test]
fn frames_that_name_nothing_lose_the_peer() {
    let frames = [1, 2, 3, 4, 5, 9].map(|kind| frame([kind, 5, 8, 0]));
    for frame in frames.into_iter().chain([vec![0; 15]]) {
        let mut mock = Mock::ready();
        mock.post(&frame);
        mock.is_lost_for("protocol was broken");
    }
}

#[test]
fn a_second_hello_or_a_chunk_of_the_wrong_length_loses_the_peer() {
    let mut mock = Mock::ready();
    mock.say([0, 3, 0], &mock.hello.clone());
    mock.is_lost_for("protocol was broken");
    for len in [0, 7, 101] {
        let mut mock = Mock::ready();
        mock.post(&[frame([OFFER, 0, 0, 0]), frame([100, 0, 0, 0]), vec![0; 24]].concat());
        mock.until(|mock| !mock.heard.offers.is_empty());
        let sink = transfer(filled(Kind::Malloc, 100, 0));
        mock.real.pull(0, mock.heard.offers[0], sink);
        mock.real.flush();
        mock.post(&[frame([CHUNK, 0, 0, 0]), vec![0; len]].concat());
        mock.is_lost_for("protocol was broken");
    }
}

#[test]
fn a_message_in_parts_may_not_pass_the_send_limit() {
    let mut mock = Mock::ready();
    (0..17).for_each(|_| mock.post(&[frame([PART, 0, 0, 0]), vec![0; 4000]].concat()));
    mock.is_lost_for("protocol was broken");
}

/// Gives the card its address back, whatever happens.
struct Cut;

fn change_address(how: &str) {
    let arguments = ["address", how, "192.0.2.1/24", "dev", "dummy0"];
    assert!(
        Command::new("ip")
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

impl Drop for Cut {
    fn drop(&mut self) {
        change_address("add");
        until(|| gid_index(&Verbs::new(0, 1, &options()).unwrap()) == "1");
    }
}

/// TCP goes over loopback, so only the card can notice.
#[test]
fn on_soft_roce_a_cut_link_fails_the_transfers_at_both_ends() {
    let mut two = Two::connected(impatient());
    two.offer(filled(Kind::Device, 1 << 20, 1));
    two.pull(filled(Kind::Device, 1 << 20, 0));
    change_address("delete");
    let _cut = Cut;
    assert_eq!(two.finish().1, Err(TransferError::Lost));
    two.heard
        .iter()
        .for_each(|heard| assert_says(&heard.loss, "rxe0 reports"));
}

/// A queue is sized for its job, up to a point. Here it must grow past a job of two.
#[test]
fn on_soft_roce_the_completion_queue_grows_with_the_links() {
    let entries = || {
        let queues = Command::new("rdma")
            .args(["resource", "show", "cq"])
            .output()
            .unwrap();
        let queues = String::from_utf8(queues.stdout).unwrap();
        let words: Vec<_> = queues.split_whitespace().collect();
        let sizes = words.windows(2).filter(|pair| pair[0] == "cqe");
        sizes
            .map(|pair| pair[1].parse::<u32>().unwrap())
            .sum::<u32>()
    };
    let mut two = Two::connected(options());
    let silent = Tcp::new(2, 42, &options()).unwrap();
    two.offer(filled(Kind::Device, READ_BYTES, 1));
    two.ends[0].flush();
    let before = entries();
    (2..42).for_each(|peer| two.ends[0].connect(peer, &silent.address()));
    assert!(entries() > before + 1000);
    two.pull(filled(Kind::Device, READ_BYTES, 0));
    assert_eq!(two.finish().1, READ);
}

/// Has bytes for a few frames, and then faults.
struct Shallow;

impl Chunks for Shallow {
    fn produce(&mut self, offset: u64, _: &mut [u8]) -> Result<(), Fault> {
        (offset < 20_000).then_some(()).ok_or(Fault)
    }

    fn consume(&mut self, _: u64, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}

/// The emulated card is too slow to move it all. Cut to 32 bits, it would end before the fault.
#[test]
fn a_transfer_of_more_than_4_gib_keeps_its_length() {
    let (mut two, len) = (Two::connected(options()), (1 << 32) + 100);
    let [source, sink] = [0, 1].map(|id| Transfer {
        id,
        len,
        payload: Box::new(Shallow).into(),
    });
    two.ends[0].offer(1, HEADER, source).unwrap();
    two.until(|two| !two.heard[1].offers.is_empty());
    assert_eq!(two.heard[1].offers[0].len, len);
    two.ends[1].pull(0, two.heard[1].offers[0], sink);
    two.until(|two| two.heard.iter().all(|heard| !heard.ended.is_empty()));
    assert_eq!(
        two.heard.map(|heard| heard.ended[0].1),
        [Err(TransferError::Fault); 2]
    );
}
