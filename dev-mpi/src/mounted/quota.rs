//! The bound on the memory that the server holds for each user, and for all.

use crate::feed::{FeedPlan, SINKS};
use kernel_sim::host::User;
use std::collections::HashMap;
use std::sync::Mutex;

/// An open's threads, channels and unreceived messages, generously.
const OPEN_BYTES: u64 = 16 << 20;
/// What is kept for a slot or a message in flight, generously.
const REQUEST_BYTES: u64 = 512;

/// What an open holds for the feed of `plan`, or for itself, before it has a ring or a window.
pub(super) fn open_bytes(plan: &FeedPlan) -> u64 {
    OPEN_BYTES + (plan.buffers() as u64 + SINKS as u64) * (plan.size as u64 + REQUEST_BYTES)
}

/// What that many slots, or unreceived messages, add.
pub(super) fn request_bytes(count: u64) -> u64 {
    count * REQUEST_BYTES
}

/// What an open holds memory for.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Open,
    Window,
    Ring,
    /// Sends to oneself that were copied aside.
    OwnSends,
}

/// Limits in bytes, and what counts against them.
#[derive(Debug)]
pub struct Quota {
    each: u64,
    all: u64,
    held: Mutex<HashMap<User, u64>>,
}

/// One open's part of its user's quota. Dropping it gives that back.
pub(super) struct Share<'a> {
    quota: &'a Quota,
    user: User,
    /// For each [`Use`], the most that it has needed.
    bytes: [u64; 4],
}

impl Quota {
    /// At most `each` bytes for a user, and `all` for all together.
    pub fn new(each: u64, all: u64) -> Self {
        let held = Mutex::default();
        Self { each, all, held }
    }

    pub(super) fn share(&self, user: User) -> Share<'_> {
        let (quota, bytes) = (self, Default::default());
        Share { quota, user, bytes }
    }
}

impl Share<'_> {
    /// Makes sure of `bytes` in all for `purpose`, or says why the user gets no more.
    pub fn reserve(&mut self, purpose: Use, bytes: u64) -> Result<(), String> {
        let wanted = bytes.saturating_sub(self.bytes[purpose as usize]);
        let Quota { each, all, held } = self.quota;
        let mut held = held.lock().expect("no holder panics");
        let (by_all, by_user) = (held.values().sum(), held.entry(self.user).or_default());
        for (who, limit, used) in [
            ("this user has", *each, *by_user),
            ("all users have", *all, by_all),
        ] {
            let left = limit - used;
            if wanted > left {
                let (wanted, left, limit) = (wanted.div_ceil(1 << 20), left >> 20, limit >> 20);
                return Err(format!(
                    "it needs {wanted} MiB more in the server, \
                     and {who} {left} of {limit} MiB left (--user-memory)"
                ));
            }
        }
        *by_user += wanted;
        self.bytes[purpose as usize] += wanted;
        Ok(())
    }

    pub fn release(&mut self, purpose: Use) {
        let bytes = std::mem::take(&mut self.bytes[purpose as usize]);
        let mut held = self.quota.held.lock().expect("no holder panics");
        *held.entry(self.user).or_default() -= bytes;
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut held = self.quota.held.lock().expect("no holder panics");
        *held.entry(self.user).or_default() -= self.bytes.iter().sum::<u64>();
    }
}

#[test]
fn a_user_is_held_to_both_limits_until_a_share_comes_back() {
    let quota = Quota::new(10, 15);
    let [mut first, mut second, mut other] = [1, 1, 2].map(|user| quota.share(user));
    first.reserve(Use::Ring, 6).unwrap();
    first.reserve(Use::Ring, 8).unwrap();
    first.reserve(Use::Ring, 1).unwrap();
    let refusal = second.reserve(Use::Open, 3).unwrap_err();
    assert!(refusal.contains("this user has"));
    let refusal = other.reserve(Use::Open, 8).unwrap_err();
    assert!(refusal.contains("all users have"));
    other.reserve(Use::Open, 5).unwrap();
    drop(first);
    second.reserve(Use::Window, 10).unwrap();
    second.release(Use::Window);
    second.reserve(Use::Open, 10).unwrap();
}
