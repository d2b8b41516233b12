//! Collectives in two levels: one within each group, and one among the groups' leaders. So between
//! nodes only one rank of each talks. Either level may have two levels of its own.

use super::{AnyBlock, Boxed, OWN_TAG_BITS, Team, boxed};
use crate::comm::Comm;
use crate::comm::placement::Levels;
use crate::datatype::Data;
use crate::engine::Scratch;
use crate::op::Operands;
use std::ops::Range;
use std::rc::Rc;

/// The most parts that a collective has on one sub-communicator.
const MAX_PARTS: u64 = 3;

/// Every rank's block, side by side in the order of the groups.
struct Packed<'a> {
    bytes: Data<'a>,
    levels: &'a Levels,
    all: AnyBlock<'a, 'a>,
    /// Where each block begins, and the last ends.
    edges: Vec<usize>,
}

impl<'a> Packed<'a> {
    /// It is `all` itself if that lies so. Copies between the two then cost nothing.
    fn new(
        team: &Team,
        levels: &'a Levels,
        all: AnyBlock<'a, 'a>,
        room: &'a mut Option<Scratch>,
    ) -> Self {
        let (mut edges, mut joined) = (vec![0], Some(Data::of(&mut [])));
        for (at, &rank) in levels.order.iter().enumerate() {
            edges.push(edges[at] + all(rank).len());
            joined = joined.and_then(|it| it.join(all(rank)));
        }
        let bytes = match joined {
            Some(bytes) => bytes,
            None => Data::of(
                room.insert(Scratch::new(team.mpi, edges[team.size]))
                    .bytes(),
            ),
        };
        Self {
            bytes,
            levels,
            all,
            edges,
        }
    }

    fn part(&self, Range { start, end }: Range<usize>) -> Data<'a> {
        self.bytes.part(self.edges[start]..self.edges[end])
    }

    fn of_group(&self, group: usize) -> Data<'a> {
        self.part(self.levels.span(group))
    }

    fn pack(&self, span: Range<usize>) {
        span.for_each(|at| {
            self.part(at..at + 1)
                .copy_from((self.all)(self.levels.order[at]))
        });
    }

    fn unpack(&self, span: Range<usize>) {
        span.for_each(|at| (self.all)(self.levels.order[at]).copy_from(self.part(at..at + 1)));
    }
}

fn even<'a>(bytes: Data<'a>, len: usize) -> impl Fn(usize) -> Data<'a> + Copy {
    move |index| bytes.part(index * len..(index + 1) * len)
}

/// A collective on a sub-communicator. Its future has no type of its own, as it may contain itself.
macro_rules! on {
    ($team:ident, $comm:expr, $($call:tt)*) => {{
        let part = $team.part($comm);
        (boxed(part.$($call)*) as Boxed<()>).await;
        $team.take_failure_of(&part);
    }};
}

impl Team {
    /// Its number and tag follow from this collective's number, so they are right also on a rank
    /// that ran no part of an earlier one.
    fn part(&self, comm: &Rc<Comm>) -> Self {
        let (placement, first) = (&comm.placement, self.number * MAX_PARTS);
        let number = placement.started.get().max(first);
        debug_assert!(number < first + MAX_PARTS);
        placement.started.set(number + 1);
        let tag = (placement.sub_comm << OWN_TAG_BITS) | (number as u32 % (1 << OWN_TAG_BITS));
        let mut part = self.helper(comm, tag, number);
        part.makes_boards.set(self.makes_boards.get());
        part.outer = self.outer.or(Some((self.tag, self.variant.get())));
        part.take_failure_of(self);
        part
    }

    pub(super) fn take_failure_of(&self, other: &Self) {
        other.failure().inspect(|&error| self.fail(error.clone()));
    }

    /// The other groups, each with its leader.
    fn other_groups(levels: &Levels) -> impl Iterator<Item = (usize, usize)> {
        let groups = levels.groups().filter(|&group| group != levels.own);
        groups.map(|group| (group, levels.order[levels.edges[group]]))
    }

    /// Its blocks hold a byte, because an empty message tells of an error.
    pub(super) fn barrier_two_level<'a>(&'a self, levels: &'a Levels) -> Boxed<'a, ()> {
        boxed(async move {
            let mut bytes = vec![0; levels.group.size()];
            let token = even(Data::of(&mut bytes), 1);
            self.gather_to_leader(levels, token(0), &token).await;
            if let Some(leaders) = &levels.leaders {
                on!(self, leaders, barrier());
            }
            self.broadcast_in_group(levels, token(0), 0).await;
        })
    }

    fn gather_in_group<'a>(
        &'a self,
        levels: &'a Levels,
        mine: Option<Data<'a>>,
        (all, are_even): (AnyBlock<'a, 'a>, bool),
        root: usize,
    ) -> Boxed<'a, ()> {
        let all = (levels.group.rank == root).then_some(all);
        boxed(async move { on!(self, &levels.group, gather(mine, all, root, are_even)) })
    }

    fn gather_to_leader<'a>(
        &'a self,
        levels: &'a Levels,
        mine: Data<'a>,
        all: AnyBlock<'a, 'a>,
    ) -> Boxed<'a, ()> {
        self.gather_in_group(levels, Some(mine), (all, true), 0)
    }

    fn scatter_in_group<'a>(
        &'a self,
        levels: &'a Levels,
        all: AnyBlock<'a, 'a>,
        mine: Option<Data<'a>>,
        root: usize,
    ) -> Boxed<'a, ()> {
        let all = (levels.group.rank == root).then_some(all);
        boxed(async move { on!(self, &levels.group, scatter(all, mine, root, true)) })
    }

    fn broadcast_in_group<'a>(
        &'a self,
        levels: &'a Levels,
        data: Data<'a>,
        root: usize,
    ) -> Boxed<'a, ()> {
        boxed(async move { on!(self, &levels.group, broadcast(data, root)) })
    }

    fn reduce_on<'a>(&'a self, comm: &'a Rc<Comm>, of: Operands<'a>, root: usize) -> Boxed<'a, ()> {
        let output = if comm.rank == root {
            of.output
        } else {
            of.output.part(0..0)
        };
        boxed(async move { on!(self, comm, reduce(Operands { output, ..of }, root)) })
    }

    pub(super) fn broadcast_two_level<'a>(
        &'a self,
        levels: &'a Levels,
        data: Data<'a>,
        root: usize,
    ) -> Boxed<'a, ()> {
        boxed(async move {
            // A root that leads its group serves the other groups first, as they have further to go.
            let (roots_group, seat) = levels.seats[root];
            let starts_here = roots_group == levels.own && seat != 0;
            if starts_here {
                self.broadcast_in_group(levels, data, seat).await;
            }
            if let Some(leaders) = &levels.leaders {
                on!(self, leaders, broadcast(data, roots_group));
            }
            if !starts_here {
                self.broadcast_in_group(levels, data, 0).await;
            }
        })
    }

    /// Room on a leader for so many bytes from each rank of its group.
    fn leaders_room(&self, levels: &Levels, len: usize) -> Scratch {
        let ranks = levels.leaders.as_ref().map_or(0, |_| levels.group.size());
        Scratch::new(self.mpi, ranks * len)
    }

    /// The root stands in for its group's leader.
    pub(super) async fn gather_two_level<'a>(
        &self,
        levels: &Levels,
        mine: Option<Data<'a>>,
        all: AnyBlock<'_, 'a>,
        root: usize,
    ) {
        let (roots_group, seat) = levels.seats[root];
        if roots_group != levels.own {
            let mine = mine.expect("only a root's part is in place");
            let mut room = self.leaders_room(levels, mine.len());
            let blocks = Data::of(room.bytes());
            self.gather_to_leader(levels, mine, &even(blocks, mine.len()))
                .await;
            levels.leaders.as_ref().inspect(|_| self.send(root, blocks));
            return self.finish().await;
        }
        let members = |seat: usize| all(levels.order[levels.edges[levels.own] + seat]);
        self.gather_in_group(levels, mine, (&members, true), seat)
            .await;
        if self.rank == root {
            let (mut room, all) = (None, |rank| all(rank));
            let packed = Packed::new(self, levels, &all, &mut room);
            Self::other_groups(levels)
                .for_each(|(it, leader)| self.receive(leader, packed.of_group(it)));
            self.finish().await;
            Self::other_groups(levels).for_each(|(it, _)| packed.unpack(levels.span(it)));
        }
    }

    /// The root stands in for its group's leader.
    pub(super) async fn scatter_two_level<'a>(
        &self,
        levels: &Levels,
        all: AnyBlock<'_, 'a>,
        mine: Option<Data<'a>>,
        root: usize,
    ) {
        let (roots_group, seat) = levels.seats[root];
        if roots_group != levels.own {
            let len = mine.expect("only a root's part is in place").len();
            let mut room = self.leaders_room(levels, len);
            let blocks = Data::of(room.bytes());
            levels
                .leaders
                .as_ref()
                .inspect(|_| self.receive(root, blocks));
            self.finish().await;
            return self
                .scatter_in_group(levels, &even(blocks, len), mine, 0)
                .await;
        }
        let (mut room, all) = (None, |rank| all(rank));
        if self.rank == root {
            let packed = Packed::new(self, levels, &all, &mut room);
            for (group, leader) in Self::other_groups(levels) {
                packed.pack(levels.span(group));
                self.send(leader, packed.of_group(group));
            }
        }
        let members = |seat: usize| all(levels.order[levels.edges[levels.own] + seat]);
        self.scatter_in_group(levels, &members, mine, seat).await;
        self.finish().await;
    }

    pub(super) fn allgather_two_level<'a, 'b: 'a>(
        &'a self,
        levels: &'a Levels,
        mine: Data<'a>,
        all: AnyBlock<'a, 'b>,
    ) -> Boxed<'a, ()> {
        boxed(async move {
            let (mut room, all) = (None, |rank| all(rank));
            let packed = Packed::new(self, levels, &all, &mut room);
            let first = levels.edges[levels.own];
            let members = |seat: usize| packed.part(first + seat..first + seat + 1);
            self.gather_in_group(levels, Some(mine), (&members, false), 0)
                .await;
            if let Some(leaders) = &levels.leaders {
                let groups: AnyBlock = &|group| packed.of_group(group);
                on!(self, leaders, allgather(groups(levels.own), groups));
            }
            self.broadcast_in_group(levels, packed.bytes, 0).await;
            packed.unpack(0..self.size);
        })
    }

    /// A leader gathers its group's rows of blocks, swaps parts with the other leaders, and
    /// scatters the new rows.
    pub(super) fn alltoall_two_level<'a, 'b: 'a>(
        &'a self,
        levels: &'a Levels,
        outgoing: AnyBlock<'a, 'b>,
        incoming: AnyBlock<'a, 'b>,
    ) -> Boxed<'a, ()> {
        boxed(async move {
            let (size, members, len) = (self.size, levels.group.size(), incoming(0).len());
            let mut room = self.leaders_room(levels, 3 * size * len);
            let room = Data::of(room.bytes());
            let [rows, leaving, arriving] = [0, 1, 2].map(even(room, room.len() / 3));
            let (mut room, blocks) = (None, |rank| outgoing(rank));
            let row = Packed::new(self, levels, &blocks, &mut room);
            row.pack(0..size);
            self.gather_to_leader(levels, row.bytes, &even(rows, size * len))
                .await;
            if let Some(leaders) = &levels.leaders {
                for (to, from) in (0..size).flat_map(|to| (0..members).map(move |it| (to, it))) {
                    even(leaving, len)(to * members + from)
                        .copy_from(even(rows, len)(from * size + to));
                }
                let bytes = |span: Range<usize>, unit: usize| span.start * unit..span.end * unit;
                let to: AnyBlock = &|it| leaving.part(bytes(levels.span(it), members * len));
                let from: AnyBlock = &|it| arriving.part(bytes(levels.span(it), members * len));
                on!(self, leaders, alltoall(Some(to), from, false));
                for (group, seat) in levels
                    .groups()
                    .flat_map(|it| (0..members).map(move |seat| (it, seat)))
                {
                    let part = even(rows, size * len)(seat).part(bytes(levels.span(group), len));
                    part.copy_from(even(from(group), part.len())(seat));
                }
            }
            let (mut room, blocks) = (None, |rank| incoming(rank));
            let row = Packed::new(self, levels, &blocks, &mut room);
            self.scatter_in_group(levels, &even(rows, size * len), Some(row.bytes), 0)
                .await;
            row.unpack(0..size);
        })
    }

    pub(super) async fn reduce_two_level(&self, levels: &Levels, of: Operands<'_>, root: usize) {
        let (roots_group, seat) = levels.seats[root];
        let needs_room = levels.leaders.is_some() && self.rank != root;
        let spare = needs_room.then(|| of.input.spare(self.mpi));
        let output = spare.as_ref().map_or(of.output, |it| it.items());
        self.reduce_on(&levels.group, Operands { output, ..of }, 0)
            .await;
        if let Some(leaders) = &levels.leaders {
            self.reduce_on(
                leaders,
                Operands {
                    input: output,
                    output,
                    ..of
                },
                roots_group,
            )
            .await;
        }
        match self.rank == root {
            _ if roots_group != levels.own || seat == 0 => {}
            true => self.receive(levels.order[levels.edges[roots_group]], output.data()),
            false if needs_room => self.send(root, output.data()),
            false => {}
        }
        self.finish().await;
    }

    pub(super) fn allreduce_two_level<'a>(
        &'a self,
        levels: &'a Levels,
        of: Operands<'a>,
    ) -> Boxed<'a, ()> {
        boxed(async move {
            self.reduce_on(&levels.group, of, 0).await;
            if let Some(leaders) = &levels.leaders {
                on!(
                    self,
                    leaders,
                    allreduce(Operands {
                        input: of.output,
                        ..of
                    })
                );
            }
            self.broadcast_in_group(levels, of.output.data(), 0).await;
        })
    }

    /// The leaders find the whole result, and each scatters its group's shares.
    pub(super) fn reduce_scatter_two_level<'a>(
        &'a self,
        levels: &'a Levels,
        of: Operands<'a>,
        edges: &'a [usize],
    ) -> Boxed<'a, ()> {
        boxed(async move {
            let spare = levels.leaders.as_ref().map(|_| of.input.spare(self.mpi));
            let sum = spare.as_ref().map_or(of.output, |it| it.items());
            self.reduce_on(&levels.group, Operands { output: sum, ..of }, 0)
                .await;
            if let Some(leaders) = &levels.leaders {
                on!(
                    self,
                    leaders,
                    allreduce(Operands {
                        input: sum,
                        output: sum,
                        ..of
                    })
                );
            }
            let members = &levels.order[levels.span(levels.own)];
            let share: AnyBlock = &|seat| {
                sum.part(edges[members[seat]]..edges[members[seat] + 1])
                    .data()
            };
            let shares = spare.as_ref().map(|_| share);
            on!(
                self,
                &levels.group,
                scatter(shares, Some(of.output.data()), 0, false)
            );
        })
    }

    /// A scan within the group, to which the total of the groups before it is put in front.
    pub(super) fn scan_two_level<'a>(
        &'a self,
        levels: &'a Levels,
        of: Operands<'a>,
        inclusive: bool,
    ) -> Boxed<'a, ()> {
        boxed(async move {
            let spare = of.input.spare(self.mpi);
            let before = spare.items();
            self.reduce_on(
                &levels.group,
                Operands {
                    output: before,
                    ..of
                },
                0,
            )
            .await;
            if let Some(leaders) = &levels.leaders {
                on!(
                    self,
                    leaders,
                    scan(
                        Operands {
                            input: before,
                            output: before,
                            ..of
                        },
                        false
                    )
                );
            }
            on!(self, &levels.group, scan(of, inclusive));
            if levels.own == 0 {
                return;
            }
            self.broadcast_in_group(levels, before.data(), 0).await;
            match inclusive || levels.leaders.is_none() {
                true => of.reduction.combine([&before, &of.output, &of.output]),
                false => of.output.data().copy_from(before.data()),
            }
        })
    }
}
