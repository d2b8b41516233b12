//! A rank's side of PMI-1.

use std::io::BufReader;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::environment::Launcher;
use super::wire::{self, Line};
use super::{JobError, LAUNCH_VARIABLE, process};
use crate::descriptor::{Private, above_stdio};

/// Slurm and MPICH read a request into this many bytes, whatever `vallen_max` they announce.
const MAX_REQUEST: usize = 1024;

/// Room for a put's own words and line ending.
const PUT_OVERHEAD: usize = 32;

/// The first piece of a value must hold its length.
const MIN_PIECE: usize = 32;

/// This rank's connection to its launcher: a store of keys that all ranks share, and a fence.
///
/// Clones share the connection, which carries one request at a time: while one thread waits in
/// [`fence`](Job::fence), only [`abort`](Job::abort) goes ahead in another.
#[derive(Clone, Debug)]
pub struct Job(Arc<Membership>);

#[derive(Debug)]
struct Membership {
    rank: u32,
    size: u32,
    store: String,
    max_key: usize,
    max_piece: usize,
    connection: Connection,
    /// See [`LAUNCH_VARIABLE`].
    launch: Option<(u32, u32)>,
}

impl Job {
    /// Joins the job that this process was started in, or gives `None` outside a launcher.
    ///
    /// Later calls give the same job. The launcher's descriptor is closed on `exec`.
    pub fn from_environment() -> Result<Option<Job>, JobError> {
        // A process inherits one connection, so it can have only one owner.
        static JOINED: Mutex<Option<Job>> = Mutex::new(None);
        let mut joined = JOINED.lock().unwrap_or_else(PoisonError::into_inner);
        if joined.is_none() {
            *joined = match Launcher::detect(|name| std::env::var(name).ok())? {
                None => None,
                Some(Launcher::Descriptor { fd, rank, size }) => {
                    let connection = Connection::new(process::adopt_socket(fd)?)?;
                    Some(Job::join(connection, rank, size, launch())?)
                }
                Some(Launcher::Port { address, id }) => Some(Job::dial(&address, id)?),
            };
        }
        Ok(joined.clone())
    }

    /// Joins a job as `rank` of `size`, through a socket whose other end is being served.
    pub fn over(socket: UnixStream, rank: u32, size: u32) -> Result<Job, JobError> {
        Job::join(Connection::new(socket)?, rank, size, None)
    }

    /// Connects to a launcher that listens, and learns the rank and size from it.
    fn dial(address: &str, id: u32) -> Result<Job, JobError> {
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
        Job::join(connection, rank, size, None)
    }

    fn join(
        connection: Connection,
        rank: u32,
        size: u32,
        launch: Option<(u32, u32)>,
    ) -> Result<Job, JobError> {
        if rank >= size {
            return Err(JobError::Rank { rank, size });
        }
        let init = "cmd=init pmi_version=1 pmi_subversion=1";
        if launch.is_none_or(|(number, _)| number == 1) {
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
        Ok(Job(Arc::new(Membership {
            rank,
            size,
            store: store.to_owned(),
            max_key,
            max_piece,
            connection,
            launch,
        })))
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// Publishes `value`, which every rank can get after the next fence.
    ///
    /// Put each key once in a job: launchers differ on what a second put does. Keys of up to 56
    /// letters, digits and `-_.:/` suit all of them.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<(), JobError> {
        let word = wire::encode(value);
        for (index, start) in (0..word.len()).step_by(self.0.max_piece).enumerate() {
            let piece = &word[start..word.len().min(start + self.0.max_piece)];
            let (store, key) = (&self.0.store, self.piece_key(key, index)?);
            let request = format!("cmd=put kvsname={store} key={key} value={piece}");
            self.0.connection.ask("put", &request, "put_result")?;
        }
        Ok(())
    }

    /// Waits until every rank has called it. If one has left the job, either this fails or the
    /// launcher ends the process.
    pub fn fence(&self) -> Result<(), JobError> {
        let connection = &self.0.connection;
        connection.ask("fence", "cmd=barrier_in", "barrier_out")?;
        Ok(())
    }

    /// The value that some rank put before the last fence. It does not wait for a missing key.
    pub fn get(&self, key: &str) -> Result<Vec<u8>, JobError> {
        let damaged = || JobError::Protocol(format!("a damaged value for {key:?}"));
        let mut word = self.piece(key, 0)?;
        let length = wire::encoded_len(&word).ok_or_else(damaged)?;
        for index in 1..length.div_ceil(self.0.max_piece) {
            word += &self.piece(key, index)?;
        }
        wire::decode(&word).ok_or_else(damaged)
    }

    /// Leaves the job and closes the connection for every clone. Call it once before a successful
    /// exit: `mpiexec` takes an exit without it for a crash.
    pub fn finalize(&self) -> Result<(), JobError> {
        if self.0.launch.is_some_and(|(number, count)| number < count) {
            return Ok(());
        }
        let connection = &self.0.connection;
        connection.ask("finalize", "cmd=finalize", "finalize_ack")?;
        // The launcher may have closed its end already.
        let _ = connection.socket.shutdown(Shutdown::Both);
        Ok(())
    }

    /// Asks the launcher to end every rank with `status`. The caller should then exit with it.
    pub fn abort(&self, status: i32) {
        // There is no answer, and a launcher that is gone needs no telling.
        let request = format!("cmd=abort exitcode={status}");
        let _ = wire::send(&self.0.connection.socket, &request);
    }

    fn piece_key(&self, key: &str, index: usize) -> Result<String, JobError> {
        let piece_key = match self.0.launch {
            Some((number, _)) => format!("{number}/{key}.{index}"),
            None => format!("{key}.{index}"),
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
        if piece_key.len() > self.0.max_key || !key.chars().all(allowed) {
            return Err(JobError::BadKey(key.to_owned()));
        }
        Ok(piece_key)
    }

    fn piece(&self, key: &str, index: usize) -> Result<String, JobError> {
        let (store, piece_key) = (&self.0.store, self.piece_key(key, index)?);
        let request = format!("cmd=get kvsname={store} key={piece_key}");
        let value = match self.0.connection.ask("get", &request, "get_result") {
            Ok(answer) => answer.field("value").map(str::to_owned),
            Err(JobError::Refused { .. }) => None,
            Err(error) => return Err(error),
        };
        value.ok_or_else(|| JobError::MissingKey(key.to_owned()))
    }
}

#[derive(Debug)]
struct Connection {
    socket: Private<UnixStream>,
    /// Held from a request until its answer.
    answers: Mutex<BufReader<Private<UnixStream>>>,
}

impl Connection {
    fn new(socket: UnixStream) -> Result<Connection, JobError> {
        socket.set_nonblocking(false)?;
        let answers = Mutex::new(BufReader::new(Private::new(|| socket.try_clone())?));
        let socket = Private::new(|| socket.try_clone())?;
        Ok(Connection { socket, answers })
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

fn launch() -> Option<(u32, u32)> {
    let text = std::env::var(LAUNCH_VARIABLE).ok()?;
    let (number, count) = text.split_once('/')?;
    number.parse().ok().zip(count.parse().ok())
}

fn unexpected(answer: &Line) -> JobError {
    JobError::Protocol(answer.quoted())
}
