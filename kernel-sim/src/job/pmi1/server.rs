//! The launcher's side of PMI-1, for ranks on one node.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::{mem, process, thread};

use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::wire::{self, Line};
use crate::descriptor::{self, Epoll};

// The limits that MPICH's launcher announces. They count a C string's final zero.
const NAME_LIMIT: usize = 256;
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 1024;

/// How many puts a job may make, which holds the store to about 80 MiB.
const MAX_PUTS: usize = 1 << 16;

/// What a launcher may want to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A rank asks that the job end. It then leaves.
    Aborted {
        /// The rank that asks.
        rank: u32,
        /// The exit status that it wants for the job.
        status: i32,
    },
    /// A rank finalized, closed its socket or broke the protocol. No fence succeeds after this.
    Left {
        /// The rank that left.
        rank: u32,
    },
    /// Rank 0 has asked what MPICH's client does, and ours never does.
    OtherLibrary,
}

/// A handle on a running server. Dropping it does not stop the server.
#[derive(Debug)]
pub struct Server {
    sockets: Weak<[UnixStream]>,
}

impl Server {
    /// Makes `rank` leave once what it has sent is read: for a rank that has exited, but whose
    /// children may still hold its socket.
    pub fn dismiss(&self, rank: u32) {
        let sockets = self.sockets.upgrade();
        if let Some(socket) = sockets.as_ref().and_then(|all| all.get(rank as usize)) {
            let _ = socket.shutdown(Shutdown::Read);
        }
    }
}

/// Serves one job on a thread of its own, until every rank has left. `sockets[i]` leads to rank `i`.
///
/// `on_event` runs on that thread, before any other rank can learn of the event.
pub fn serve(
    sockets: Vec<UnixStream>,
    on_event: impl FnMut(Event) + Send + 'static,
) -> io::Result<Server> {
    let epoll = descriptor::epoll()?;
    for (socket, rank) in sockets.iter().zip(0..) {
        socket.set_nonblocking(true)?;
        epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, rank))?;
    }
    let sockets: Arc<[UnixStream]> = sockets.into();
    let server = Server {
        sockets: Arc::downgrade(&sockets),
    };
    let thread = thread::Builder::new().name("pmi".to_owned());
    thread.spawn(move || Session::new(&sockets, epoll, on_event).run())?;
    Ok(server)
}

struct Rank<'a> {
    requests: BufReader<&'a UnixStream>,
    partial: Vec<u8>,
    present: bool,
}

struct Session<'a, F> {
    ranks: Vec<Rank<'a>>,
    /// Watches the ranks that are present, so that a request costs the same in a job of any size.
    epoll: Epoll,
    present: usize,
    in_fence: BTreeSet<usize>,
    on_event: F,
    store: HashMap<String, String>,
    /// Puts wait here for the fence, as they do under Slurm.
    unpublished: Vec<(String, String)>,
    first_to_leave: Option<usize>,
}

impl<'a, F: FnMut(Event)> Session<'a, F> {
    fn new(sockets: &'a [UnixStream], epoll: Epoll, on_event: F) -> Self {
        let ranks = sockets.iter().map(|socket| Rank {
            requests: BufReader::with_capacity(wire::MAX_LINE, socket),
            partial: Vec::new(),
            present: true,
        });
        let mapping = format!("(vector,(0,1,{}))", sockets.len());
        Session {
            ranks: ranks.collect(),
            epoll,
            present: sockets.len(),
            in_fence: BTreeSet::new(),
            on_event,
            store: HashMap::from([(wire::MAPPING_KEY.to_owned(), mapping)]),
            unpublished: Vec::new(),
            first_to_leave: None,
        }
    }

    /// Returning closes the sockets, so a failure here fails the ranks' calls too.
    fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        while self.present > 0 {
            let ready = match self.epoll.wait(&mut events, EpollTimeout::NONE) {
                Ok(ready) => ready,
                Err(Errno::EINTR) => 0,
                Err(_) => return,
            };
            for event in &events[..ready] {
                self.read_requests(event.data() as usize);
                self.settle_fence();
            }
        }
    }

    fn socket(&self, rank: usize) -> &'a UnixStream {
        self.ranks[rank].requests.get_ref()
    }

    fn read_requests(&mut self, rank: usize) {
        while self.ranks[rank].present {
            let state = &mut self.ranks[rank];
            match Line::read(&mut state.requests, &mut state.partial) {
                Ok(request) => self.handle(rank, &request),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.remove(rank),
            }
            if self.ranks[rank].requests.buffer().is_empty() {
                return;
            }
        }
    }

    fn handle(&mut self, rank: usize, request: &Line) {
        let answer = match request.field("cmd").unwrap_or_default() {
            "init" => {
                let rc = -i32::from(request.number("pmi_version") != Some(1));
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={rc}")
            }
            "get_maxes" => format!(
                "cmd=maxes rc=0 kvsname_max={NAME_LIMIT} keylen_max={KEY_LIMIT} \
                 vallen_max={VALUE_LIMIT}"
            ),
            "get_appnum" => {
                if rank == 0 {
                    (self.on_event)(Event::OtherLibrary);
                }
                "cmd=appnum rc=0 appnum=0".to_owned()
            }
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.ranks.len()),
            // MPICH names its shared memory after the store, so two jobs must differ.
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname=devmpi_{}", process::id()),
            "put" => match self.put(request) {
                Ok(()) => "cmd=put_result rc=0".to_owned(),
                Err(reason) => format!("cmd=put_result rc=-1 msg={reason}"),
            },
            "get" => match request.field("key").and_then(|key| self.store.get(key)) {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
            },
            request @ ("publish_name" | "unpublish_name" | "lookup_name") => {
                let answer = request.replace("name", "result");
                format!("cmd={answer} rc=-1 info=fail msg=names_are_not_served")
            }
            "barrier_in" => {
                self.in_fence.insert(rank);
                return;
            }
            "finalize" => {
                self.answer(rank, "cmd=finalize_ack rc=0");
                return self.remove(rank);
            }
            "abort" => {
                (self.on_event)(Event::Aborted {
                    rank: rank as u32,
                    status: request.number("exitcode").unwrap_or(1),
                });
                return self.remove(rank);
            }
            _ => return self.remove(rank),
        };
        self.answer(rank, &answer);
    }

    fn put(&mut self, request: &Line) -> Result<(), &'static str> {
        let key = request.field("key").filter(|key| key.len() < KEY_LIMIT);
        let value = request.field("value").filter(|v| v.len() < VALUE_LIMIT);
        let (key, value) = key.zip(value).ok_or("key_or_value_missing_or_too_long")?;
        if request.has_stray_word() || key.starts_with("PMI_") {
            return Err("a_value_has_no_spaces_and_PMI_keys_are_reserved");
        }
        if self.store.len() + self.unpublished.len() > MAX_PUTS {
            return Err("the_store_is_full");
        }
        self.unpublished.push((key.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Ends the fence if all have arrived, or if one never will.
    fn settle_fence(&mut self) {
        let answer = match self.first_to_leave {
            Some(rank) => format!("cmd=barrier_out rc=-1 msg=rank_{rank}_has_left"),
            None if self.in_fence.len() == self.ranks.len() => {
                self.store.extend(self.unpublished.drain(..));
                "cmd=barrier_out rc=0".to_owned()
            }
            None => return,
        };
        for rank in mem::take(&mut self.in_fence) {
            self.answer(rank, &answer);
        }
    }

    /// A rank awaits each answer, so its socket fills only if it has stopped following the protocol.
    fn answer(&mut self, rank: usize, line: &str) {
        if wire::send(self.socket(rank), line).is_err() {
            self.remove(rank);
        }
    }

    fn remove(&mut self, rank: usize) {
        if mem::take(&mut self.ranks[rank].present) {
            self.present -= 1;
            let _ = self.epoll.delete(self.socket(rank));
            self.first_to_leave.get_or_insert(rank);
            (self.on_event)(Event::Left { rank: rank as u32 });
            let _ = self.socket(rank).shutdown(Shutdown::Both);
        }
    }
}
