//! Making the queues that a rank's links share.

use super::completion::CompletionQueue;
use super::link::DEPTH;
use super::pool::Pool;
use super::rail::Rail;
use super::reads::READS;
use super::site::Site;
use super::{Result, choice};
use kernel_sim::open::Options;
use std::sync::Arc;

/// The completion queue starts with room for at most this many links, and grows.
const FIRST_LINKS: u32 = 128;
/// Only this many links have queue pairs on the further rails.
pub const STRIPING_LINKS: u32 = 64;

/// A queue for the first links of a job of `size`, or for all if the card cannot enlarge one.
fn completion_queue(site: &Site, pool: &Pool, size: u32) -> Result<Arc<CompletionQueue>> {
    let with_room_for = |links: u32| {
        let entries = links.saturating_mul(DEPTH).saturating_add(pool.capacity());
        CompletionQueue::new(&site.device, entries.min(site.device.attributes.max_cqe))
    };
    let can_grow = |probe: Arc<CompletionQueue>| probe.reserve(probe.capacity() + 1).is_ok();
    match size > FIRST_LINKS && can_grow(with_room_for(0)?) {
        true => with_room_for(FIRST_LINKS),
        false => with_room_for(size),
    }
}

/// The rails that `options` choose, and a pool of at most `max_bytes` on the first.
pub fn open_rails(options: &Options, size: u32, max_bytes: usize) -> Result<(Vec<Rail>, Pool)> {
    let sites = choice::rails(options)?;
    let pool = Pool::new(&sites[0].device, max_bytes)?;
    let rail = |(index, site): (usize, Site)| {
        let queue = match index {
            0 => completion_queue(&site, &pool, size)?,
            _ => CompletionQueue::new(&site.device, STRIPING_LINKS * u32::from(READS))?,
        };
        Ok(Rail { queue, site })
    };
    let rails = Result::from_iter(sites.into_iter().enumerate().map(rail))?;
    Ok((rails, pool))
}
