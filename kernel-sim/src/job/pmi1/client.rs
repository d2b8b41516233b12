//! A rank's side of PMI-1.

use std::io::BufReader;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::wire::{self, Line};
use crate::Rank;
use crate::descriptor::{Private, above_stdio};
use crate::job::{JobError, Key, Startup};

/// Slurm and MPICH read a request into this many bytes, whatever `vallen_max` they announce.
const MAX_REQUEST: usize = 1024;

/// Room for a put's own words and line ending.
const PUT_OVERHEAD: usize = 32;

/// The first piece of a value must hold its length.
const MIN_PIECE: usize = 32;

#[derive(Debug)]
pub struct Client {
    store: String,
    max_key: usize,
    max_piece: usize,
    connection: Connection,
    /// See [`LAUNCH_VARIABLE`](crate::job::LAUNCH_VARIABLE).
    turn: Option<(u32, u32)>,
}

impl Client {
    pub fn join(connection: Connection, turn: Option<(u32, u32)>) -> Result<Arc<Self>, JobError> {
        let init = "cmd=init pmi_version=1 pmi_subversion=1";
        if turn.is_none_or(|(number, _)| number == 1) {
            connection.ask("start", init, "response_to_init")?;
        }
        let named = connection.ask("start", "cmd=get_my_kvsname", "my_kvsname")?;
        let store = named.field("kvsname").ok_or_else(|| unexpected(&named))?;
        let maxes = connection.ask("start", "cmd=get_maxes", "maxes")?;
        // The launcher's limits count a C string's final zero.
        let limit = |name| {
            let max = maxes.number::<usize>(name).and_then(|n| n.checked_sub(1));
            max.ok_or_else(|| unexpected(&maxes))
        };
        let max_key = limit("keylen_max")?.min(MAX_REQUEST / 4);
        let room = MAX_REQUEST.saturating_sub(PUT_OVERHEAD + store.len() + max_key);
        let max_piece = limit("vallen_max")?.min(room);
        if max_piece < MIN_PIECE {
            return Err(unexpected(&maxes));
        }
        Ok(Arc::new(Self {
            store: store.to_owned(),
            max_key,
            max_piece,
            connection,
            turn,
        }))
    }

    /// A value is stored in pieces, each under a key of its own.
    fn piece_key(&self, key: Key, index: usize) -> Result<String, JobError> {
        let piece_key = match self.turn {
            Some((number, _)) => format!("{number}/{key}.{index}"),
            None => format!("{key}.{index}"),
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
        if piece_key.len() > self.max_key || !piece_key.chars().all(allowed) {
            return Err(JobError::BadKey(key.name.to_owned()));
        }
        Ok(piece_key)
    }

    fn look_up(&self, key: &str) -> Result<Option<String>, JobError> {
        let request = format!("cmd=get kvsname={} key={key}", self.store);
        match self.connection.ask("get", &request, "get_result") {
            Ok(answer) => Ok(answer.field("value").map(str::to_owned)),
            Err(JobError::Refused { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Startup for Client {
    fn put(&self, key: Key, value: &[u8]) -> Result<(), JobError> {
        let word = wire::encode(value);
        for (index, start) in (0..word.len()).step_by(self.max_piece).enumerate() {
            let piece = &word[start..word.len().min(start + self.max_piece)];
            let (store, key) = (&self.store, self.piece_key(key, index)?);
            let request = format!("cmd=put kvsname={store} key={key} value={piece}");
            self.connection.ask("put", &request, "put_result")?;
        }
        Ok(())
    }

    fn fence(&self) -> Result<(), JobError> {
        let answer = self
            .connection
            .ask("fence", "cmd=barrier_in", "barrier_out");
        answer.map(drop)
    }

    fn get(&self, key: Key) -> Result<Vec<u8>, JobError> {
        let damaged = || JobError::Protocol(format!("a damaged value for {key}"));
        let piece = |index| {
            let piece = self.look_up(&self.piece_key(key, index)?)?;
            piece.ok_or_else(|| JobError::MissingKey(key.to_string()))
        };
        let mut word = piece(0)?;
        let length = wire::encoded_len(&word).ok_or_else(damaged)?;
        for index in 1..length.div_ceil(self.max_piece) {
            word += &piece(index)?;
        }
        wire::decode(&word).ok_or_else(damaged)
    }

    fn node_map(&self, size: u32) -> Result<Option<Vec<u32>>, JobError> {
        let mapping = self.look_up(wire::MAPPING_KEY)?;
        let read = |text: String| wire::node_map(&text, size).ok_or(JobError::Protocol(text));
        mapping
            .filter(|text| !text.is_empty())
            .map(read)
            .transpose()
    }

    fn finalize(&self) -> Result<(), JobError> {
        if self.turn.is_some_and(|(number, count)| number < count) {
            return Ok(());
        }
        (self.connection).ask("finalize", "cmd=finalize", "finalize_ack")?;
        // The launcher may have closed its end already.
        let _ = self.connection.socket.shutdown(Shutdown::Both);
        Ok(())
    }

    fn abort(&self, status: i32) {
        // There is no answer, and a launcher that is gone needs no telling.
        let request = format!("cmd=abort exitcode={status}");
        let _ = wire::send(&self.connection.socket, &request);
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.connection.socket.as_fd())
    }
}

#[derive(Debug)]
pub struct Connection {
    socket: Private<UnixStream>,
    /// Held from a request until its answer.
    answers: Mutex<BufReader<Private<UnixStream>>>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Result<Connection, JobError> {
        socket.set_nonblocking(false)?;
        let answers = Mutex::new(BufReader::new(Private::new(|| socket.try_clone())?));
        let socket = Private::new(|| socket.try_clone())?;
        Ok(Connection { socket, answers })
    }

    /// Connects to a launcher that listens, and learns the rank and size from it.
    pub fn connect(address: &str, id: u32) -> Result<(Self, Rank, u32), JobError> {
        let stream =
            above_stdio(|| TcpStream::connect(address)).map_err(|error| JobError::Variable {
                name: "PMI_PORT",
                problem: format!("names {address:?}, which does not answer: {error}"),
            })?;
        stream.set_nodelay(true)?;
        // From here on only calls common to all stream sockets are made.
        let connection = Connection::new(OwnedFd::from(stream).into())?;
        connection.ask("start", &format!("cmd=initack pmiid={id}"), "initack")?;
        let setting = |name| {
            let line = Line::read(&mut *connection.answers(), &mut Vec::new())?;
            line.number::<u32>(name).ok_or_else(|| unexpected(&line))
        };
        let (size, rank, _) = (setting("size")?, setting("rank")?, setting("debug")?);
        Ok((connection, rank, size))
    }

    fn answers(&self) -> MutexGuard<'_, BufReader<Private<UnixStream>>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends `request`, and returns the answer if it is a successful `expected`.
    fn ask(&self, what: &'static str, request: &str, expected: &str) -> Result<Line, JobError> {
        let mut answers = self.answers();
        wire::send(&self.socket, request)?;
        let answer = Line::read(&mut *answers, &mut Vec::new())?;
        if answer.field("cmd") != Some(expected) {
            return Err(unexpected(&answer));
        }
        match answer.field("rc") {
            None | Some("0") => Ok(answer),
            Some(_) => {
                let words = answer
                    .message()
                    .unwrap_or("the launcher gave no reason".into());
                let reason = words.replace(|c: char| c == '_' || c.is_control(), " ");
                Err(JobError::Refused { what, reason })
            }
        }
    }
}

fn unexpected(answer: &Line) -> JobError {
    JobError::Protocol(answer.quoted())
}
