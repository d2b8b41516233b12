//! A node's side: joins the hub, and passes its ranks' requests on to it.

use super::message::{self, Hello, MAX_RANKS, Place, ToHub, ToNode, Verdict};
use crate::job::{Event, Server};
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

/// The hub keeps the deadline, and says who is missing. A node waits this much longer for that.
const GRACE: Duration = Duration::from_secs(10);

/// Why a node has no place in a job.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The hub has not counted this node, which may try again.
    #[error("{0}")]
    NotAdmitted(#[from] io::Error),
    /// The job has ended before its start.
    #[error("{0}")]
    Failed(String),
}

/// What a node's launcher must act on.
#[derive(Debug, PartialEq)]
pub enum News {
    /// It concerns one of this node's ranks.
    Event(Event),
    /// The job has failed. The hub waits for this node's [report](Uplink::report).
    Stop,
    /// The job is over. Nothing follows.
    End(Verdict),
}

/// The way to the hub. If a message cannot be sent, the [`News`] tell of the hub's loss.
#[derive(Clone, Debug)]
pub struct Uplink(Arc<Mutex<UnixStream>>);

impl Uplink {
    /// Has the other nodes stop, ahead of this node's report.
    pub fn warn(&self) {
        self.send(&ToHub::Failing);
    }

    /// Says how this node's ranks have ended. Call it once.
    pub fn report(&self, verdict: Verdict) {
        self.send(&ToHub::Done(verdict));
    }

    fn send(&self, message: &ToHub) {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = message::send(&socket, message).or_else(|_| socket.shutdown(Shutdown::Both));
    }
}

/// A node of a job that has all its nodes.
#[derive(Debug)]
pub struct Node {
    /// Its ranks.
    pub place: Place,
    reader: BufReader<UnixStream>,
}

impl Node {
    /// Waits for the other nodes. The `connection` to the hub may be any blocking stream socket.
    pub fn join(connection: UnixStream, hello: Hello) -> Result<Self, JoinError> {
        connection.set_read_timeout(Some(hello.patience() + GRACE))?;
        let count = hello.ranks as usize;
        // A hub that has closed the connection may have said why.
        let _ = message::send(&connection, &ToHub::Hello(message::VERSION.into(), hello));
        let mut reader = BufReader::new(connection);
        let mut answer = Ok(message::receive(&mut reader)?);
        if let Ok(ToNode::Admitted) = answer {
            answer = message::receive(&mut reader);
        }
        match answer {
            Ok(ToNode::Start(place))
                if place.ranks.len() == count
                    && (place.ranks.end..=MAX_RANKS).contains(&place.size) =>
            {
                reader.get_ref().set_read_timeout(None)?;
                Ok(Self { place, reader })
            }
            last => Err(JoinError::Failed(verdict(last).why.unwrap_or_default())),
        }
    }

    /// Serves this node's ranks, to which the `sockets` lead in order. `on_news` runs on another thread.
    pub fn serve(
        mut self,
        sockets: Vec<UnixStream>,
        mut on_news: impl FnMut(News) + Send + 'static,
    ) -> io::Result<(Server, Uplink)> {
        let uplink = Uplink(Arc::new(Mutex::new(self.reader.get_ref().try_clone()?)));
        let requests = uplink.clone();
        let server = Server::start(self.place.ranks.start, sockets, move |_, rank, line| {
            requests.send(&ToHub::Request(rank, line));
        })?;
        let ranks = server.clone();
        thread::Builder::new().spawn(move || {
            let last = loop {
                match message::receive(&mut self.reader) {
                    Ok(ToNode::Reply(reply)) => ranks.deliver(reply, |it| on_news(News::Event(it))),
                    Ok(ToNode::Stop) => on_news(News::Stop),
                    last => break last,
                }
            };
            on_news(News::End(verdict(last)));
            let _ = self.reader.get_ref().shutdown(Shutdown::Both);
            // No rank must wait for an answer that will never come.
            self.place.ranks.for_each(|rank| ranks.disconnect(rank));
        })?;
        Ok((server, uplink))
    }
}

/// What the hub's `last` message means for the job, in words that are safe to show on a terminal.
fn verdict(last: io::Result<ToNode>) -> Verdict {
    let error = match last {
        Ok(ToNode::End(verdict)) => {
            let why = verdict.why.map(|why| why.replace(char::is_control, "?"));
            return Verdict { why, ..verdict };
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
        last => last.err().unwrap_or_else(message::nonsense),
    };
    Verdict::failure(format!("lost the node that serves the job: {error}"))
}
