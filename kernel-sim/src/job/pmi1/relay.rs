//! Serves PMI-1 to a rank's children from another protocol, whose connection they cannot inherit.

use super::server::Server;
use super::store::{Reply, describe_launcher};
use super::wire::{self, Line};
use crate::descriptor::above_stdio;
use crate::job::process::without_signals;
use crate::job::{Key, Startup};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Gives a socket whose requests a thread passes on to `startup`.
pub fn start(startup: Arc<dyn Startup>) -> io::Result<UnixStream> {
    let (ours, theirs) = above_stdio(UnixStream::pair)?;
    let relay = move |server: &Server, rank, request: Option<Line>| {
        match request.and_then(|request| answer(startup.as_ref(), &request)) {
            Some(answer) => server.deliver(Reply::Answer(rank, answer), drop),
            None => server.disconnect(rank),
        };
    };
    without_signals(|| Server::start(0, vec![ours], relay))?;
    Ok(theirs)
}

fn answer(startup: &dyn Startup, request: &Line) -> Option<String> {
    let key = request.field("key").map(|name| Key { owner: None, name });
    Some(match request.field("cmd")? {
        "put" => {
            let value = request.field("value")?.as_bytes();
            wire::result("put_result", startup.put(key?, value))
        }
        "get" => {
            let value = startup.get(key?).ok();
            wire::get_result(value.and_then(|it| String::from_utf8(it).ok()).as_ref())
        }
        "barrier_in" => wire::result("barrier_out", startup.fence()),
        "finalize" => wire::result("finalize_ack", startup.finalize()),
        "abort" => {
            startup.abort(request.number("exitcode").unwrap_or(1));
            return None;
        }
        _ => describe_launcher(request, "relay")?,
    })
}
