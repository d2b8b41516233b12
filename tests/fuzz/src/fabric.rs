//! A peer on `ofi` that has the job's key and lies. It hands its frames over on the control
//! connection, from where they take the path of those that libfabric brings.

use crate::frames::victim;
use crate::handshakes::Tally;
use crate::script::Script;
use kernel_sim::open::Options;
use kernel_sim::transport::Transport;
use ofi::Ofi;

const HELLO: u32 = 0;
const COPY: u32 = 1;
const END: u32 = 4;

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 2] = [
        b"f\0\x01\0\0\0\x02hi",
        b"F\x01\x01\0\0\0\xfc\0\x20F\0\x02\0\0\0\x20F\x02\x03\0\0\0\x20k\x02\0",
    ];
    seeds.map(Vec::from).into()
}

/// The liar is reported lost once it has ended.
pub fn frames(input: &[u8]) -> bool {
    let options = Options {
        interface: Some("lo".into()),
        ..Options::default()
    };
    let (mut ofi, mut liar) = (Ofi::new(0, 2, &options).unwrap(), victim(1).0);
    let address = ofi.address();
    // The liar gives the victim's own endpoint as its own, so nothing else is connected to.
    let (endpoint, control) = address.split_at(address.match_indices(',').nth(2).unwrap().0);
    liar.connect(0, &control[1..]);
    let mut messages = vec![(HELLO, format!("{endpoint},{}", liar.address()).into_bytes())];
    let script = &mut Script(input);
    while let Some(step) = script.step(b"fFk") {
        if step == b'k' {
            messages.push((1 + script.below(5) as u32, script.bytes().into()));
            continue;
        }
        // A key and a rank, a sequence number, an acknowledgement and a kind, and three words.
        let words = [0, 0, 1, script.word(), (script.below(9) as u32) << 16];
        let words = words.into_iter().chain([(); 3].map(|()| script.word()));
        let mut frame = Vec::from_iter(words.flat_map(u32::to_le_bytes));
        match step {
            b'f' => frame.extend(script.bytes()),
            _ => frame.resize(frame.len() + script.length() % (32 << 10), 7),
        }
        messages.push((COPY, frame));
    }
    messages.push((END, Vec::new()));

    let (mut heard, mut messages) = (Tally::default(), messages.iter().peekable());
    while heard.lost.is_empty() {
        let mut send = |(kind, body): &&(u32, Vec<u8>)| liar.send(0, [*kind, 1, 0], body);
        while messages.next_if(&mut send).is_some() {}
        liar.flush();
        liar.poll(true, &mut Tally::default());
        ofi.poll(true, &mut heard);
    }
    heard.messages > 0
}
