//! Making communicators. None is needed to make the first, so there need be no world.
//!
//! Each constructor is one collective, which runs to its end whatever fails. A rank that returned
//! an error between two would leave the others waiting.

use crate::collective::Team;
use crate::comm::{CONTEXTS, Comm};
use crate::datatype::Data;
use crate::engine::{Mpi, Request};
use crate::error::Result;
use crate::grid::coordinates;
use crate::group::Group;
use crate::status::{MAX_TAG, check_tag};
use crate::topology::{Edge, Topology};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::rc::Rc;
use zerocopy::big_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The contexts from here up belong to no communicator. Ranks that have none in common meet there.
const FIRST_MEETING_CONTEXT: u32 = 1 << 31;

/// What a rank tells the others when they make a communicator.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Member {
    /// Its rank in the job.
    rank: U32,
    context: U32,
    node: U64,
    /// These are for a split or a merge.
    has_colour: u8,
    colour: U64,
    key: I64,
}

impl Member {
    /// This rank, with a new context. None is used again, so a message for a freed communicator
    /// can match nothing.
    fn new(mpi: Mpi, colour: Option<u64>, key: i64) -> Result<Self> {
        let context = mpi.last_context.get() + CONTEXTS;
        ensure!(
            context + CONTEXTS <= FIRST_MEETING_CONTEXT,
            Other,
            "too many communicators"
        );
        mpi.last_context.set(context);
        Ok(Self {
            rank: mpi.rank.into(),
            context: context.into(),
            node: mpi.node.into(),
            has_colour: colour.is_some().into(),
            colour: colour.unwrap_or(0).into(),
            key: key.into(),
        })
    }

    /// The communicator that `team` has made. It is an inter-communicator if the second group has
    /// members.
    fn join(self, team: &Team, members: [Vec<Self>; 2], topology: Option<Topology>) -> Rc<Comm> {
        let [local, remote] = members.each_ref().map(|members| {
            let ranks = members.iter().map(|it| it.rank.get()).collect();
            Rc::new(team.comm.group.derive(ranks))
        });
        let mut comm = Comm::new(local, self.rank.get(), self.context.get());
        comm.topology = topology.map(Rc::new);
        let comm = Rc::new(if remote.size() > 0 {
            comm.facing(remote)
        } else {
            comm
        });
        learn_contexts(&comm, &members);
        comm
    }
}

fn learn_contexts(comm: &Comm, [local, remote]: &[Vec<Member>; 2]) {
    let own = comm.local.as_deref().unwrap_or(comm);
    for (comm, members) in [(own, local), (comm, remote)] {
        std::iter::zip(&comm.contexts, members).for_each(|(known, it)| known.set(it.context.get()));
    }
    own.placement
        .set_nodes(local.iter().map(|it| it.node.get()).collect());
}

/// A duplicate that has yet to learn the other members' contexts.
pub struct Duplicate {
    /// It carries no messages until then.
    pub comm: Rc<Comm>,
    mpi: Mpi,
    parent: Rc<Comm>,
    this: Member,
}

impl Duplicate {
    /// Learns them now.
    pub fn complete(self) -> Result {
        let team = Team::new(self.mpi, self.parent);
        learn_contexts(&self.comm, &team.complete(team.share_with_all(self.this))?);
        Ok(())
    }

    /// Learns them in the background.
    pub fn spawn(self) -> Request {
        let (team, comm, this) = (Team::new(self.mpi, self.parent), self.comm, self.this);
        team.spawn(async move |team| learn_contexts(&comm, &team.share_with_all(this).await))
    }
}

/// A communicator of all the ranks of `comm`, which serves only this collective.
fn gather_members(mpi: Mpi, comm: Comm) -> Result<Rc<Comm>> {
    let (team, this) = (Team::new(mpi, Rc::new(comm)), Member::new(mpi, None, 0)?);
    Ok(this.join(&team, team.complete(team.share_with_all(this))?, None))
}

/// Where the members of `group`, which must hold this rank, meet for one collective. Their `name`
/// for it chooses a context and a tag, and so keeps it apart from those of other threads.
fn meeting(mpi: Mpi, group: Rc<Group>, name: &[u8]) -> Result<Comm> {
    ensure!(
        group.ranks.contains(&mpi.rank),
        Group,
        "this rank is not in the group"
    );
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    let context = (hash >> 32) as u32 % (FIRST_MEETING_CONTEXT / CONTEXTS) * CONTEXTS;
    let comm = Comm::new(group.clone(), mpi.rank, FIRST_MEETING_CONTEXT + context);
    Ok(comm.within(group, hash as u32 & MAX_TAG))
}

/// The tag of a collective for which the program has chosen `tag`.
fn chosen_tag(tag: u32) -> Result<u32> {
    Ok(MAX_TAG + 1 + check_tag(tag)?)
}

impl Comm {
    /// All the job's ranks. A process makes it once.
    pub fn world(mpi: Mpi) -> Rc<Self> {
        Self::predefined(mpi, 0..mpi.size, 0)
    }

    /// This rank alone. A process makes it once.
    pub fn alone(mpi: Mpi) -> Rc<Self> {
        Self::predefined(mpi, mpi.rank..mpi.rank + 1, CONTEXTS)
    }

    fn predefined(mpi: Mpi, all: Range<u32>, context: u32) -> Rc<Self> {
        let ranks = all.collect();
        Rc::new(Self::new(
            Rc::new(Group::default().derive(ranks)),
            mpi.rank,
            context,
        ))
    }

    /// A communicator of `group`, whose members all call this with one `name`.
    pub fn from_group(mpi: Mpi, group: Rc<Group>, name: &[u8]) -> Result<Rc<Self>> {
        gather_members(mpi, meeting(mpi, group, name)?)
    }

    /// An inter-communicator between `group` and another. Only its `leader` needs `remote_leader`,
    /// which is a rank of the job.
    pub fn from_groups(
        mpi: Mpi,
        (group, leader): (Rc<Group>, usize),
        remote_leader: Result<u32>,
        name: &[u8],
    ) -> Result<Rc<Self>> {
        let bridge = remote_leader.and_then(|other| {
            let ranks = [mpi.rank, other].into_iter().collect();
            let leaders = Rc::new(meeting(mpi, Rc::new(group.derive(ranks)), name)?);
            Ok((leaders.clone(), leaders.size() - 1, leaders.next_tag()))
        });
        Rc::new(meeting(mpi, group, name)?).connect_by(mpi, leader, bridge)
    }

    /// An inter-communicator between these ranks and others. Only the `leader` needs `peer`, which
    /// is a communicator and the other leader's rank in it.
    pub fn connect(
        self: &Rc<Self>,
        mpi: Mpi,
        leader: usize,
        peer: Result<(Rc<Self>, usize)>,
        tag: u32,
    ) -> Result<Rc<Self>> {
        let bridge = peer.and_then(|(peer, other)| {
            peer.group.member(other)?;
            Ok((peer, other, chosen_tag(tag)?))
        });
        self.connect_by(mpi, leader, bridge)
    }

    /// `bridge` has a communicator, the other leader's rank in it, and a tag.
    fn connect_by(
        self: &Rc<Self>,
        mpi: Mpi,
        leader: usize,
        bridge: Result<(Rc<Self>, usize, u32)>,
    ) -> Result<Rc<Self>> {
        self.check_intra()?.group.member(leader)?;
        let (team, this) = (Team::new(mpi, self.clone()), Member::new(mpi, None, 0)?);
        let bridge = bridge.and_then(|(comm, other, tag)| {
            let is_remote = !self.group.ranks.contains(&comm.group.ranks[other]);
            ensure!(is_remote, Rank, "the remote leader is in the local group");
            Ok((team.step_on(&comm, tag), other))
        });
        let bridge = bridge.as_ref().map(|(team, other)| (team, *other));
        let members =
            team.complete(team.share_across(this, leader, bridge.map_err(Clone::clone)))?;
        let overlap = members[1]
            .iter()
            .any(|it| self.group.ranks.contains(&it.rank.get()));
        ensure!(!overlap, Comm, "the two groups have a rank in common");
        Ok(this.join(&team, members, None))
    }

    /// One communicator of an inter-communicator's groups. The one that `is_high` comes second.
    pub fn merge(self: &Rc<Self>, mpi: Mpi, is_high: bool) -> Result<Rc<Self>> {
        self.remote_group()?;
        let (team, this) = (
            Team::new(mpi, self.clone()),
            Member::new(mpi, None, is_high.into())?,
        );
        let mut groups = team.complete(team.share_with_all(this))?;
        let agree = |group: &Vec<Member>| group.iter().all(|it| it.key == group[0].key);
        ensure!(
            groups.iter().all(agree),
            NotSame,
            "the ranks of a group disagree on whether it is high"
        );
        groups.sort_by_key(|group| (group[0].key.get(), group[0].rank.get()));
        Ok(this.join(&team, [groups.concat(), Vec::new()], None))
    }

    /// The part of [`duplicate`](Self::duplicate) that needs no other rank.
    pub fn prepare_duplicate(self: &Rc<Self>, mpi: Mpi) -> Result<Duplicate> {
        let this = Member::new(mpi, None, 0)?;
        let mut comm = Self::new(self.local_group().clone(), mpi.rank, this.context.get());
        comm.topology = self.topology.clone();
        let comm = Rc::new(if self.is_inter() {
            comm.facing(self.group.clone())
        } else {
            comm
        });
        let parent = self.clone();
        Ok(Duplicate {
            comm,
            mpi,
            parent,
            this,
        })
    }

    /// A communicator with the same ranks and topology, whose messages are kept apart.
    pub fn duplicate(self: &Rc<Self>, mpi: Mpi) -> Result<Rc<Self>> {
        let duplicate = self.prepare_duplicate(mpi)?;
        let comm = duplicate.comm.clone();
        duplicate.complete().map(|()| comm)
    }

    /// A communicator of `group`, for its members. Every rank calls this.
    pub fn create(self: &Rc<Self>, mpi: Mpi, group: Rc<Group>) -> Result<Option<Rc<Self>>> {
        if !self.is_inter() {
            return self.create_with(mpi, group, self.next_tag());
        }
        let rank = self.rank_in_subgroup(&group)?;
        self.split(mpi, rank.map(|_| 0), rank.unwrap_or(0) as i64, None)
    }

    /// As [`create`](Self::create), but only the members call it, all with one `tag`.
    pub fn create_group(&self, mpi: Mpi, group: Rc<Group>, tag: u32) -> Result<Option<Rc<Self>>> {
        self.check_intra()?
            .create_with(mpi, group, chosen_tag(tag)?)
    }

    fn create_with(&self, mpi: Mpi, group: Rc<Group>, tag: u32) -> Result<Option<Rc<Self>>> {
        let rank = self.rank_in_subgroup(&group)?;
        rank.map(|_| gather_members(mpi, self.within(group, tag)))
            .transpose()
    }

    fn rank_in_subgroup(&self, group: &Group) -> Result<Option<usize>> {
        let all = &self.local_group().ranks;
        ensure!(
            group.ranks.is_subset(all),
            Group,
            "the group is not within the communicator"
        );
        Ok(group.rank_of(all[self.rank]))
    }

    /// A communicator of the ranks that give the same `colour`, in the order of their keys. Of an
    /// inter-communicator, there is none unless both groups have such ranks.
    pub fn split(
        self: &Rc<Self>,
        mpi: Mpi,
        colour: Option<u64>,
        key: i64,
        topology: Option<Topology>,
    ) -> Result<Option<Rc<Self>>> {
        if topology.is_some() {
            self.check_intra()?;
        }
        let (team, this) = (Team::new(mpi, self.clone()), Member::new(mpi, colour, key)?);
        let mut members = team.complete(team.share_with_all(this))?;
        for group in &mut members {
            group.retain(|it| it.has_colour != 0 && Some(it.colour.get()) == colour);
            group.sort_by_key(|it| it.key.get());
        }
        let exists = !members[usize::from(self.is_inter())].is_empty();
        Ok(exists.then(|| this.join(&team, members, topology)))
    }

    /// The part of the grid around this rank that has only the dimensions to `keep`.
    pub fn sub_grid(self: &Rc<Self>, mpi: Mpi, keep: &[bool]) -> Result<Option<Rc<Self>>> {
        let grid = self.grid()?;
        let (mut kept, mut colour) = (Vec::new(), 0);
        let place = coordinates(grid, self.rank);
        for ((axis, coordinate), keep) in grid.iter().zip(place).zip(keep) {
            match keep {
                false => colour = colour * axis.len + coordinate,
                true => kept.push(*axis),
            }
        }
        // As in MPICH, a grid of no dimensions has one place, which goes to rank 0.
        let colour = (!kept.is_empty() || self.rank == 0).then_some(colour as u64);
        self.split(mpi, colour, 0, Some(Topology::Grid(kept)))
    }

    /// The same ranks with a distributed graph, of which any rank may give any `edges`, each with
    /// its source.
    pub fn distribute_graph(
        self: &Rc<Self>,
        mpi: Mpi,
        edges: &[(usize, Edge)],
        is_weighted: bool,
    ) -> Result<Rc<Self>> {
        // Each end hears whether the edge leaves it, of the other end, and of the weight.
        let mut lists = vec![Vec::new(); self.check_intra()?.size()];
        for &(from, Edge { rank: to, weight }) in edges {
            let to = to.ok_or_else(|| error!(Rank, "an edge leads to MPI_PROC_NULL"))?;
            self.group.member(from).and(self.group.member(to))?;
            lists[to].push([0, from as u32, weight].map(U32::new));
            lists[from].push([1, to as u32, weight].map(U32::new));
        }
        let (team, this) = (Team::new(mpi, self.clone()), Member::new(mpi, None, 0)?);
        let both = async { (team.deliver(lists).await, team.share_with_all(this).await) };
        let (lists, members) = team.complete(both)?;
        let mut ends = [Vec::new(), Vec::new()];
        for [leaves, rank, weight] in lists.concat().into_iter().map(|it| it.map(U32::get)) {
            let rank = Some(rank as usize);
            ends[leaves as usize].push(Edge { rank, weight });
        }
        let [sources, destinations] = ends;
        Ok(this.join(
            &team,
            members,
            Some(Topology::Distributed {
                sources,
                destinations,
                is_weighted,
            }),
        ))
    }

    /// Keeps buffered and freed sends going until every member has received what it wants.
    pub fn quiesce(self: &Rc<Self>, mpi: Mpi) -> Result {
        let team = Team::new(mpi, self.clone());
        let has_freed = u8::from(mpi.has_freed_a_receive.get());
        if team
            .complete(team.share_with_all(has_freed))?
            .concat()
            .contains(&1)
        {
            // Nobody has waited for its message, which may still be with the sender.
            let mut bytes = vec![0; team.size + 1];
            let tokens = Data::of(&mut bytes);
            let token = |rank: usize| tokens.part(rank..rank + 1);
            match self.is_inter() {
                true => team.complete(team.alltoall_inter(&|_| token(team.size), &token))?,
                false => team.complete(team.alltoall_scattered(|_| token(team.size), token))?,
            }
        }
        Ok(())
    }
}
