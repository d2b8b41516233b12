//! The launcher's ends of the sockets of one node's ranks.

use std::io::{self, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread;

use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::store::{Event, Reply, Store};
use super::wire::{self, Line};
use crate::Rank;
use crate::descriptor::{self, Epoll};

/// A handle on a running server. Dropping it does not stop the server.
#[derive(Clone, Debug)]
pub struct Server {
    /// The rank that the first socket leads to.
    first: Rank,
    sockets: Weak<[UnixStream]>,
}

impl Server {
    /// Reads the requests of the ranks from `first` on, on a thread of its own, until every
    /// connection has ended. `on_request` gets `None` for such an end.
    pub(in crate::job) fn start(
        first: Rank,
        sockets: Vec<UnixStream>,
        mut on_request: impl FnMut(&Server, Rank, Option<Line>) + Send + 'static,
    ) -> io::Result<Self> {
        // With epoll a request costs the same in a job of any size.
        let epoll = descriptor::epoll()?;
        for (socket, index) in sockets.iter().zip(0..) {
            socket.set_nonblocking(true)?;
            epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, index))?;
        }
        let owned: Arc<[UnixStream]> = sockets.into();
        let sockets = Arc::downgrade(&owned);
        let server = Self { first, sockets };
        let handle = server.clone();
        let pass_on = move |index, request| on_request(&handle, first + index as Rank, request);
        let thread = thread::Builder::new().name("pmi".to_owned());
        thread.spawn(move || read_requests(&owned, &epoll, pass_on))?;
        Ok(server)
    }

    /// Makes `rank` leave once what it has sent is read: for a rank that has exited, but whose
    /// children may still hold its socket.
    pub fn dismiss(&self, rank: Rank) {
        self.with_socket(rank, |socket| socket.shutdown(Shutdown::Read));
    }

    pub(in crate::job) fn disconnect(&self, rank: Rank) {
        self.with_socket(rank, |socket| socket.shutdown(Shutdown::Both));
    }

    /// Does what the store says.
    pub(in crate::job) fn deliver(&self, reply: Reply, mut on_event: impl FnMut(Event)) {
        match reply {
            // A rank awaits each answer, so its socket fills only if it breaks the protocol.
            Reply::Answer(rank, line) => self.with_socket(rank, |socket| {
                wire::send(socket, &line).or_else(|_| socket.shutdown(Shutdown::Both))
            }),
            Reply::Event(event) => {
                on_event(event);
                if let Event::Left { rank } = event {
                    self.disconnect(rank);
                }
            }
        }
    }

    /// A rank that is gone, or is not ours, needs nothing done.
    fn with_socket(&self, rank: Rank, act: impl FnOnce(&UnixStream) -> io::Result<()>) {
        if let Some(sockets) = self.sockets.upgrade()
            && let Some(socket) = sockets.get(rank.wrapping_sub(self.first) as usize)
        {
            let _ = act(socket);
        }
    }
}

/// Serves one job on a thread of its own, until every rank has left. `sockets[i]` leads to rank `i`.
///
/// `on_event` runs on that thread, before any other rank can learn of the event.
pub fn serve(
    sockets: Vec<UnixStream>,
    mut on_event: impl FnMut(Event) + Send + 'static,
) -> io::Result<Server> {
    let mut store = Store::new(&vec![0; sockets.len()]);
    Server::start(0, sockets, move |server, rank, request| {
        for reply in store.handle(rank, request.as_ref()) {
            server.deliver(reply, &mut on_event);
        }
    })
}

/// Returning closes the sockets, so a failure here fails the ranks' calls too.
fn read_requests(
    sockets: &[UnixStream],
    epoll: &Epoll,
    mut on_request: impl FnMut(usize, Option<Line>),
) {
    let reader = |socket| (BufReader::with_capacity(wire::MAX_LINE, socket), Vec::new());
    let mut readers = Vec::from_iter(sockets.iter().map(reader));
    let (mut open, mut events) = (sockets.len(), [EpollEvent::empty(); 64]);
    while open > 0 {
        let ready = match epoll.wait(&mut events, EpollTimeout::NONE) {
            Ok(ready) => ready,
            Err(Errno::EINTR) => 0,
            Err(_) => return,
        };
        for index in events[..ready].iter().map(|event| event.data() as usize) {
            let (requests, partial) = &mut readers[index];
            loop {
                match Line::read(requests, partial) {
                    Ok(request) => on_request(index, Some(request)),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => {
                        open -= 1;
                        let _ = epoll.delete(&sockets[index]);
                        on_request(index, None);
                        let _ = sockets[index].shutdown(Shutdown::Both);
                        break;
                    }
                }
                if requests.buffer().is_empty() {
                    break;
                }
            }
        }
    }
}
