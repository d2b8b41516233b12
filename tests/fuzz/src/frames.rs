//! A peer on `tcp` that has the job's key and lies: to the transport, and to the engine or the
//! software queue pairs above it.

use crate::script::Script;
use dev_mpi::{Buffer, Chunks, Endpoint, Envelope, Fault, Kind, Payload, Status};
use kernel_sim::Port;
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{
    Access, Adapter, Operation, Place, Receive, Region, Service, Settings, Software, Work,
};
use kernel_sim::transport::Transport;
use kernel_sim::wait::Sleeper;
use socket2::SockRef;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use tcp::{Tcp, address::Address};

/// Polls that take in all that one step can have sent.
const POLLS: usize = 4;

/// Rank `rank` of 2, on loopback.
pub fn victim(rank: u32) -> (Tcp, Address) {
    let options = Options {
        interface: Some("lo".into()),
        ..Options::default()
    };
    let tcp = Tcp::new(rank, 2, &options).unwrap();
    let address = Address::parse(&tcp.address()).unwrap();
    (tcp, address)
}

/// The liar's end of a connection. It closes with a reset, so that nobody lingers.
pub struct Liar(TcpStream);

impl Liar {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_nonblocking(true).unwrap();
        let at_once = Some(Duration::ZERO);
        SockRef::from(&stream).set_linger(at_once).unwrap();
        Self(stream)
    }

    pub fn say(&mut self, bytes: &[u8]) {
        // The victim may have hung up on us.
        let _ = self.0.write_all(bytes);
    }

    pub fn greet(&mut self, at: &Address, [role, rank]: [u32; 2], key: u128, earlier: u64) {
        let version: u32 = at.to_string().split('/').next().unwrap().parse().unwrap();
        let words = [version, role, rank].map(u32::to_be_bytes);
        self.say(
            &[
                words.as_flattened(),
                &key.to_be_bytes(),
                &earlier.to_be_bytes(),
            ]
            .concat(),
        );
    }

    /// Sends a `m`essage, an `o`ffer, a p`u`ll, `d`ata, a frame of any `k`ind, or raw bytes.
    /// `bits` are set in the first word of a header.
    pub fn lie(&mut self, step: u8, script: &mut Script, bits: u32) {
        let mut header = || [script.word() | bits, script.word(), script.word()];
        let header = if b"mo".contains(&step) {
            header()
        } else {
            [0; 3]
        };
        let mut span = || {
            [
                &script.word().to_be_bytes()[..],
                &script.number().to_be_bytes(),
            ]
            .concat()
        };
        let (kind, body) = match step {
            b'm' => (1, vec![7; script.length()]),
            b'o' => (2, span()),
            b'u' => (3, span()),
            b'd' => (4, vec![7; script.length()]),
            b'k' => (script.below(8) as u32, script.bytes().into()),
            _ => return self.say(script.bytes()),
        };
        let words = [
            kind << 24 | body.len() as u32,
            header[0],
            header[1],
            header[2],
        ];
        self.say(&[words.map(u32::to_be_bytes).as_flattened(), &body].concat());
    }
}

/// A port of rank 0, whose rank 1 is the liar. The listener is for the port's own call.
fn connect() -> (Port, Liar, TcpListener) {
    let (tcp, mut address) = victim(0);
    let mut liar = Liar::new(TcpStream::connect(address.sockets[0]).unwrap());
    liar.greet(&address, [1, 1], address.caller_key, 0);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    address.sockets = vec![listener.local_addr().unwrap()];
    let directory = Box::new(move |_| Ok(format!("tcp={address}")));
    (
        Port::new(0, 2, vec![Box::new(tcp)], directory),
        liar,
        listener,
    )
}

/// A buffer that is reached in chunks, as a mounted client's is.
struct Chunked(Buffer);

impl Chunks for Chunked {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.0[offset as usize..][..from.len()].copy_from_slice(from);
        Ok(())
    }
}

pub fn engine_seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 2] = [
        b"m\0\0\x05\x09pr\x05\x20\0",
        b"r\xff\xfc\0\x80\0o\0\0\0\0\xfc\0\x80pd\xfc\0\x80pS\x01\x40\x01pu\0\x40pm\x01\x40\0\0pc\0p",
    ];
    seeds.map(Vec::from).into()
}

/// Every request ends once the liar has gone.
pub fn engine(input: &[u8]) -> bool {
    let (port, mut liar, _listener) = connect();
    let (mut endpoint, mut requests) = (Endpoint::new(port), Vec::new());
    endpoint.progress();
    let script = &mut Script(input);
    while let Some(step) = script.step(b"moudkxrsScpp") {
        match step {
            b'r' | b's' | b'S' => {
                let (envelope, len) = (Envelope::new(1, script.word()), script.length() as u64);
                let buffer = Buffer::new(Kind::Malloc, len as usize).unwrap();
                let payload: Payload = match script.flag() {
                    true => Box::new(Chunked(buffer)).into(),
                    false => buffer.into(),
                };
                let request = match step {
                    b'r' => endpoint.receive(envelope, payload, len),
                    b's' => endpoint.send(envelope, payload, len),
                    _ => endpoint.send_synchronous(envelope, payload, len),
                };
                requests.push((request, len));
            }
            b'c' => {
                if let Some((request, _)) = requests.get(script.below(8)) {
                    endpoint.cancel(request);
                    endpoint.recall(request);
                }
            }
            b'p' => (0..POLLS).for_each(|_| {
                endpoint.port().tend_soon();
                endpoint.progress();
            }),
            lie => liar.lie(lie, script, 0),
        }
    }
    drop(liar);
    while endpoint.counters().lost == 0 {
        endpoint.progress();
        std::thread::yield_now();
    }
    let mut is_any_good = false;
    for (request, len) in requests {
        let outcome = endpoint.wait(request).outcome;
        assert!(outcome.bytes <= len);
        is_any_good |= outcome.status == Status::Ok;
    }
    is_any_good
}

pub fn pair_seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 3] = [
        b"\0m\x49\x10\0\x08pm\x8b\0\x20\0pm\x4c\x08\x08\x10p",
        b"\0w\x03\0\0\0\x20\x01pm\x06\0\0\x20pw\0\0\0\0\xfd\0\x20\x01\0\x01pu\0\xfd\0\x20\x01\0pm\x05\0\xfc\0\x01\0p",
        b"\x01r\0\0\x80o\0\0\0\0\x40pd\x40po\x49\0\0\x01\x40pd\x3fp",
    ];
    seeds.map(Vec::from).into()
}

/// The liar can change no region that it was not given to write.
pub fn queue_pair(input: &[u8]) -> bool {
    const SIZE: usize = 96 << 10;
    let script = &mut Script(input);
    let (mut port, mut liar, _listener) = connect();
    port.poll(&mut crate::handshakes::Tally::default());
    let mut adapter = Software::new(port, 1).unwrap();
    let settings = Settings {
        service: [Service::Rc, Service::Uc, Service::Ud][script.below(3)],
        count: 2,
        reads: 2,
        ..Settings::default()
    };
    let regions = [Access::Local, Access::All, Access::Read, Access::Local];
    let regions = regions.map(|access| (Region::new(SIZE).unwrap(), access));
    let address = adapter.open(&settings, &regions).unwrap();
    adapter.connect(&address).unwrap();
    // A message without the victim's epoch is ignored.
    let epoch: u32 = address.split([':', ';']).nth(5).unwrap().parse().unwrap();
    let place = |offset| Place { region: 0, offset };
    let mut completions = Vec::new();
    while let Some(step) = script.step(b"mmoudkxwrpp") {
        let _refusal = match step {
            b'w' => {
                let (verb, pair, remote) = (script.below(4), script.flag(), place(script.length()));
                let operations = [
                    Operation::Send,
                    Operation::Write(remote),
                    Operation::WriteImmediate(remote, 7),
                    Operation::Read(remote),
                ];
                let work = Work {
                    id: 0,
                    operation: operations[verb],
                    local: place(script.length()),
                    len: script.length(),
                    signalled: script.flag(),
                };
                adapter.post(pair.into(), &[work])
            }
            b'r' => {
                let (pair, local, len) = (script.flag(), place(script.length()), script.length());
                adapter.post_receives(pair.into(), &[Receive { id: 0, local, len }])
            }
            b'p' => (0..POLLS).try_for_each(|_| {
                adapter.woke();
                adapter.poll(&mut completions).map(drop)
            }),
            lie => {
                liar.lie(lie, script, kernel_sim::rma::MARK | epoch << 24);
                Ok(())
            }
        };
    }
    drop(liar);
    let mut bytes = vec![0; SIZE];
    for (region, _) in &regions[2..] {
        region.read(0, &mut bytes);
        assert!(bytes == [0; SIZE], "a protected region was written");
    }
    regions[1].0.read(0, &mut bytes);
    bytes != [0; SIZE]
}
