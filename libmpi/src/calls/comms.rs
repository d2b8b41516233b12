//! Communicators.

use super::*;
use crate::collective::Team;
use crate::comm::{Comm, MAX_TAG, check_tag};
use crate::grid::Axis;
use crate::group::Group;

/// Learns the other members' contexts and nodes. `team` has the same members in the same order.
async fn exchange_contexts(comm: &Comm, team: &Team) {
    let ours = [comm.context.into(), team.mpi.node].map(u64::to_be_bytes);
    let all = team.share(ours).await;
    for (known, [context, _]) in std::iter::zip(&comm.contexts, &all) {
        known.set(u64::from_be_bytes(*context) as u32);
    }
    (comm.placement).set_nodes(all.iter().map(|it| u64::from_be_bytes(it[1])).collect());
}

/// Makes a communicator of `group`, whose members all call this with one `tag`, and gives its
/// handle. Other ranks of `parent` get the null handle.
fn create(
    mpi: Mpi,
    parent: &Comm,
    group: Rc<Group>,
    tag: u32,
    grid: Option<Vec<Axis>>,
) -> Result<Handle> {
    let is_subgroup = group.ranks.is_subset(&parent.group.ranks);
    ensure!(
        is_subgroup,
        ERR_GROUP,
        "the group is not within the communicator"
    );
    if !group.ranks.contains(&mpi.rank) {
        return Ok(COMM_NULL);
    }
    let team = Team::new(mpi, Rc::new(parent.within(mpi, group.clone(), tag)));
    let child = parent.child(mpi, group, grid)?;
    team.complete(exchange_contexts(&child, &team))?;
    Ok(child.handle.get())
}

/// Makes a communicator of the ranks that give the same `colour`, in the order of their keys.
pub fn split(
    mpi: Mpi,
    parent: &Rc<Comm>,
    colour: Option<u64>,
    key: Int,
    grid: Option<Vec<Axis>>,
) -> Result<Handle> {
    let team = Team::new(mpi, parent.clone());
    let wish = [colour.is_some().into(), colour.unwrap_or(0), key as u64].map(u64::to_be_bytes);
    let wishes = team.complete(team.share(wish))?;
    let is_with_us = |&rank: &usize| colour.is_some() && wishes[rank][..2] == wish[..2];
    let mut ranks: Vec<_> = (0..parent.size()).filter(is_with_us).collect();
    ranks.sort_by_key(|&rank| i64::from_be_bytes(wishes[rank][2]));
    let ranks = ranks.iter().map(|&rank| parent.group.ranks[rank]).collect();
    create(
        mpi,
        parent,
        Rc::new(Group { ranks }),
        parent.next_tag(),
        grid,
    )
}

/// Makes a duplicate that has yet to exchange contexts, and the team to do that.
fn duplicate(mpi: Mpi, comm: Handle, out: Out<Handle>) -> Result<(Rc<Comm>, Team)> {
    let parent = mpi.comms.get(comm)?;
    out.set(COMM_NULL)?;
    let child = parent.child(mpi, parent.group.clone(), parent.grid.clone())?;
    if let Err(error) = parent.attributes.copy_to(mpi, comm, &child.attributes) {
        free(mpi, &child).map_err(|error| child.blame(error))?;
        return Err(error);
    }
    out.set(child.handle.get())?;
    Ok((child, Team::new(mpi, parent)))
}

fn duplicate_now(mpi: Mpi, comm: Handle, out: Out<Handle>) -> Result {
    let (child, team) = duplicate(mpi, comm, out)?;
    team.complete(exchange_contexts(&child, &team))
}

fn free(mpi: Mpi, comm: &Comm) -> Result {
    let handle = comm.handle.get();
    if handle != COMM_WORLD && handle != COMM_SELF {
        comm.attributes.clear(mpi, handle)?;
    }
    mpi.comms.remove(handle)?;
    comm.handle.set(COMM_NULL);
    Ok(())
}

calls! {
    fn Comm_rank(mpi, comm: Handle, rank: Out<Int>) on comm {
        rank.set(mpi.comms.get(comm)?.rank as Int)
    }

    fn Comm_size(mpi, comm: Handle, size: Out<Int>) on comm {
        size.set(mpi.comms.get(comm)?.group.size())
    }

    fn Comm_group(mpi, comm: Handle, group: Out<Handle>) on comm {
        group.fill(|| Ok(mpi.groups.add(mpi.comms.get(comm)?.group.clone())))
    }

    fn Comm_compare(mpi, a: Handle, b: Handle, result: Out<Int>) on a {
        result.set(match mpi.comms.get(a)?.group.compare(&mpi.comms.get(b)?.group) {
            IDENT if a != b => CONGRUENT,
            likeness => likeness,
        })
    }

    fn Comm_dup(mpi, comm: Handle, out: Out<Handle>) on comm {
        duplicate_now(mpi, comm, out)
    }

    fn Comm_dup_with_info(mpi, comm: Handle, info: Handle, out: Out<Handle>) on comm {
        info::check_hints(mpi, info)?;
        duplicate_now(mpi, comm, out)
    }

    fn Comm_idup(mpi, comm: Handle, out: Out<Handle>, request: Out<Handle>) on comm {
        request.fill(|| {
            let (child, team) = duplicate(mpi, comm, out)?;
            Ok(team.spawn(async move |team| exchange_contexts(&child, team).await))
        })
    }

    fn Comm_create(mpi, comm: Handle, group: Handle, out: Out<Handle>) on comm {
        let (parent, group) = (mpi.comms.get(comm)?, mpi.groups.get(group)?);
        out.fill(|| create(mpi, &parent, group, parent.next_tag(), None))
    }

    fn Comm_create_group(mpi, comm: Handle, group: Handle, tag: Int, out: Out<Handle>) on comm {
        let (parent, group) = (mpi.comms.get(comm)?, mpi.groups.get(group)?);
        out.fill(|| create(mpi, &parent, group, MAX_TAG as u32 + 1 + check_tag(tag)?, None))
    }

    fn Comm_split(mpi, comm: Handle, colour: Int, key: Int, out: Out<Handle>) on comm {
        ensure!(colour >= 0 || colour == UNDEFINED, ERR_ARG, "the colour {colour} is negative");
        out.fill(|| split(mpi, &mpi.comms.get(comm)?, colour.try_into().ok(), key, None))
    }

    fn Comm_split_type(mpi, comm: Handle, kind: Int, key: Int, info: Handle,
                       out: Out<Handle>) on comm {
        ensure!(matches!(kind, COMM_TYPE_SHARED | UNDEFINED), ERR_ARG, "{kind} is no split type");
        info::check_hints(mpi, info)?;
        let colour = (kind == COMM_TYPE_SHARED).then_some(mpi.node);
        out.fill(|| split(mpi, &mpi.comms.get(comm)?, colour, key, None))
    }

    fn Comm_free(mpi, handle: Out<Handle>) {
        let comm = mpi.comms.get(handle.get()?)?;
        free(mpi, &comm).map_err(|error| comm.blame(error))?;
        handle.set(COMM_NULL)
    }

    // There are no inter-communicators, and no job is spawned.
    fn Comm_test_inter(mpi, comm: Handle, flag: Out<Int>) on comm {
        mpi.comms.get(comm)?;
        flag.set(0)
    }

    fn Comm_get_parent(_mpi, parent: Out<Handle>) {
        parent.set(COMM_NULL)
    }
}
