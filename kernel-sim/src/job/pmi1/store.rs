//! What a launcher keeps for one job, and its answers to PMI-1 requests. It owns no socket.

use super::wire::{self, Line};
use crate::Rank;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::{mem, process};

// The limits that MPICH's launcher announces. They count a C string's final zero.
const NAME_LIMIT: usize = 256;
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 1024;

/// How many puts any job may make, which holds the store to about 80 MiB.
const MAX_PUTS: usize = 1 << 16;
/// A job of over 1,024 ranks may make more.
const MAX_PUTS_PER_RANK: usize = 64;

/// What a launcher may want to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// Something for the node of one rank to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Answer(Rank, String),
    Event(Event),
}

impl Reply {
    pub fn rank(&self) -> Rank {
        match *self {
            Self::Answer(rank, _)
            | Self::Event(Event::Aborted { rank, .. } | Event::Left { rank }) => rank,
            Self::Event(Event::OtherLibrary) => 0,
        }
    }
}

/// The answer to a request that asks only about the launcher, whose store has this `name`.
pub fn describe_launcher(request: &Line, name: &str) -> Option<String> {
    Some(match request.field("cmd")? {
        "init" => {
            let rc = -i32::from(request.number("pmi_version") != Some(1));
            format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={rc}")
        }
        "get_maxes" => format!(
            "cmd=maxes rc=0 kvsname_max={NAME_LIMIT} keylen_max={KEY_LIMIT} \
             vallen_max={VALUE_LIMIT}"
        ),
        "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname={name}"),
        request @ ("publish_name" | "unpublish_name" | "lookup_name") => {
            let answer = request.replace("name", "result");
            format!("cmd={answer} rc=-1 info=fail msg=names_are_not_served")
        }
        _ => return None,
    })
}

pub struct Store {
    name: String,
    /// For each rank that has left, how many had left before it.
    departures: HashMap<Rank, usize>,
    first_to_leave: Option<Rank>,
    size: usize,
    in_fence: BTreeSet<Rank>,
    values: HashMap<String, String>,
    /// Puts wait here for the fence, as they do under Slurm.
    unpublished: Vec<(String, String)>,
    replies: Vec<Reply>,
}

impl Store {
    /// For a job whose rank `i` is on the node `nodes[i]`.
    pub fn new(nodes: &[u32]) -> Self {
        // An empty mapping says that the launcher does not tell.
        let mapping = Some(wire::mapping(nodes)).filter(|it| it.len() < VALUE_LIMIT);
        // MPICH names its shared memory after the store, so two jobs must differ.
        let unique = RandomState::new().hash_one(process::id()) as u32;
        Self {
            name: format!("devmpi_{unique:08x}"),
            departures: HashMap::new(),
            first_to_leave: None,
            size: nodes.len(),
            in_fence: BTreeSet::new(),
            values: HashMap::from([(wire::MAPPING_KEY.to_owned(), mapping.unwrap_or_default())]),
            unpublished: Vec::new(),
            replies: Vec::new(),
        }
    }

    /// Takes a rank's request, or with `None` the end of its connection. An event comes before
    /// any answer from which another rank could learn of it.
    pub fn handle(&mut self, rank: Rank, request: Option<&Line>) -> Vec<Reply> {
        if self.departure(rank).is_none() {
            if !request.is_some_and(|request| self.serve(rank, request)) {
                self.departures.insert(rank, self.departures.len());
                self.first_to_leave.get_or_insert(rank);
                self.replies.push(Reply::Event(Event::Left { rank }));
            }
            self.settle_fence();
        }
        mem::take(&mut self.replies)
    }

    /// How many ranks left before `rank`, if it has left.
    pub fn departure(&self, rank: Rank) -> Option<usize> {
        self.departures.get(&rank).copied()
    }

    /// Returns whether the rank stays in the job.
    fn serve(&mut self, rank: Rank, request: &Line) -> bool {
        let command = request.field("cmd").unwrap_or_default();
        let answer = match command {
            "get_appnum" => {
                if rank == 0 {
                    self.replies.push(Reply::Event(Event::OtherLibrary));
                }
                "cmd=appnum rc=0 appnum=0".to_owned()
            }
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.size),
            "put" => wire::result("put_result", self.put(request)),
            "get" => wire::get_result(request.field("key").and_then(|key| self.values.get(key))),
            "barrier_in" => {
                self.in_fence.insert(rank);
                return true;
            }
            "finalize" => "cmd=finalize_ack rc=0".to_owned(),
            "abort" => {
                let status = request.number("exitcode").unwrap_or(1);
                (self.replies).push(Reply::Event(Event::Aborted { rank, status }));
                return false;
            }
            _ => match describe_launcher(request, &self.name) {
                Some(answer) => answer,
                None => return false,
            },
        };
        self.replies.push(Reply::Answer(rank, answer));
        command != "finalize"
    }

    fn put(&mut self, request: &Line) -> Result<(), &'static str> {
        let key = request.field("key").filter(|key| key.len() < KEY_LIMIT);
        let value = request.field("value").filter(|v| v.len() < VALUE_LIMIT);
        let (key, value) = key.zip(value).ok_or("key_or_value_missing_or_too_long")?;
        if request.has_stray_word() || key.starts_with("PMI_") {
            return Err("a_value_has_no_spaces_and_PMI_keys_are_reserved");
        }
        let most = MAX_PUTS.max(MAX_PUTS_PER_RANK * self.size);
        if self.values.len() + self.unpublished.len() > most {
            return Err("the_store_is_full");
        }
        self.unpublished.push((key.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Ends the fence if all have arrived, or if one never will.
    fn settle_fence(&mut self) {
        let outcome = match self.first_to_leave {
            Some(rank) => Err(format!("rank {rank} has left")),
            None if self.in_fence.len() == self.size => {
                self.values.extend(self.unpublished.drain(..));
                Ok(())
            }
            None => return,
        };
        let answer = wire::result("barrier_out", outcome);
        for rank in mem::take(&mut self.in_fence) {
            self.replies.push(Reply::Answer(rank, answer.clone()));
        }
    }
}
