//! A client of the perftest family, `dtest` or NetPIPE that says anything to a real server.

use clap::Parser;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

const HOST: &str = "127.0.0.1";
const PORT: u16 = 18515;
/// With a key, no stranger can end a server.
const KEY: &[u8] = b"the key of the fuzzer's servers";
/// Each tool, with the options of its server and of a short test.
const TOOLS: [(&str, &str, &str); 6] = [
    ("send_bw", "", "-n 5 -s 64 -c UD --check"),
    ("write_lat", "", "-n 5"),
    ("read_bw", "", "-n 5 -q 2 -b"),
    ("atomic_bw", "", "-n 5 -A CMP_AND_SWAP --rate_limit 1"),
    ("dtest", "-s", "-D -b 64 -B 2 -h"),
    (
        "netpipe",
        "--out /dev/null",
        "--quick --end 2 --out /dev/null",
    ),
];

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: perftest::Command,
}

fn start(line: String) -> JoinHandle<bool> {
    let line = format!("devmpi {line} --key-file key --transport shm");
    let command = Line::parse_from(line.split_whitespace()).command;
    thread::spawn(|| perftest::main(command).is_ok())
}

/// Starts a server, and calls it as soon as it listens.
fn call(tool: usize) -> (JoinHandle<bool>, TcpStream) {
    let (name, options, _) = TOOLS[tool];
    let server = start(format!("{name} {options} --bind {HOST} --max-memory 16M"));
    loop {
        match TcpStream::connect((HOST, PORT)) {
            Ok(stream) => return (server, stream),
            Err(_) => thread::yield_now(),
        }
    }
}

/// What real clients say after their greeting, as a relay between them and their servers hears it.
pub fn record() -> Vec<Vec<u8>> {
    std::fs::write("key", KEY).unwrap();
    let record = |tool: usize| {
        let relay = TcpListener::bind((HOST, 0)).unwrap();
        let ((name, _, test), port) = (TOOLS[tool], relay.local_addr().unwrap().port());
        let client = start(format!("{name} --port {port} {test} {HOST}"));
        let (from_client, (server, to_server)) = (relay.accept().unwrap().0, call(tool));
        let mut said = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &to_server, &mut &from_client));
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = (&from_client).read(&mut bytes) {
                said.extend(&bytes[..len]);
                (&to_server).write_all(&bytes[..len]).unwrap();
            }
        });
        assert!(client.join().unwrap() && server.join().unwrap());
        let lines = said.windows(6).position(|it| it == b"{\"Ok\":").unwrap();
        // A server takes no more at once.
        let first = said[lines..].split_inclusive(|&it| it == b'\n').take(8);
        let first = Vec::from_iter(first).concat();
        [&[tool as u8], &said[..lines], b"\n\n", &first].concat()
    };
    (0..TOOLS.len()).map(record).collect()
}

/// The tool's number; what a stranger says; an empty line; and what a greeted client says.
pub fn serve(input: &[u8]) -> bool {
    let Some((&tool, rest)) = input.split_first() else {
        return false;
    };
    let gap = rest.windows(2).position(|it| it == b"\n\n");
    let (junk, lines) = gap.map_or((&[][..], rest), |at| (&rest[..at], &rest[at + 2..]));
    let (server, mut stranger) = call(usize::from(tool) % TOOLS.len());
    let mut answers = Vec::new();
    // The server may hang up at any time.
    let _ = (stranger.write_all(junk), stranger.shutdown(Shutdown::Write));
    let _ = stranger.read_to_end(&mut Vec::new());
    let mut client = TcpStream::connect((HOST, PORT)).unwrap();
    measure::connect::socket::greet(&client, measure::Side::Client, KEY).unwrap();
    client.set_nonblocking(false).unwrap();
    let _ = (client.write_all(lines), client.shutdown(Shutdown::Write));
    let _ = client.read_to_end(&mut answers);
    server.join().unwrap();
    // Its introduction, its plan and its port.
    String::from_utf8_lossy(&answers).contains("shm=")
}
