//! An idle caller ends up asleep, and wakes for what it should.

use kernel_sim::wait::{Idle, Sleeper, Waiter, Wake, retry};
use std::io::{PipeReader, PipeWriter, Write, pipe};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

const WATCH_FOR: Duration = Duration::from_millis(50);
const GIVE_UP: Duration = Duration::from_secs(60);

struct Bell {
    waiter: Waiter,
    pipe: PipeReader,
    limit: Option<Duration>,
}

impl Sleeper for Bell {
    fn waiter(&mut self) -> &mut Waiter {
        &mut self.waiter
    }

    fn arm(&mut self) -> Option<Duration> {
        self.limit
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.pipe.as_fd()].into_iter()
    }

    fn tend_soon(&mut self) {}
}

/// Idles on a thread until it is armed. Returns a sign for each later pause that ends, and
/// the means to make the sleeper's descriptor and the caller's readable.
fn idle(limit: Option<Duration>, after: Option<Duration>) -> (Receiver<()>, [PipeWriter; 2]) {
    let [(pipe, first), (other, second)] = [pipe().unwrap(), pipe().unwrap()];
    let (signal, signs) = channel();
    thread::spawn(move || {
        let (waiter, on) = (Waiter::default(), Some(other.as_fd()));
        let (mut bell, mut idle) = (
            Bell {
                waiter,
                pipe,
                limit,
            },
            Idle::default(),
        );
        while !idle.is_long() {
            idle.pause(&mut bell, Wake::default());
        }
        loop {
            idle.pause(&mut bell, Wake { on, after });
            if signal.send(()).is_err() {
                break;
            }
        }
    });
    (signs, [first, second])
}

#[test]
fn it_sleeps_until_either_descriptor_is_readable() {
    for which in 0..2 {
        let (signs, mut bells) = idle(None, None);
        assert!(signs.recv_timeout(WATCH_FOR).is_err());
        bells[which].write_all(b"!").unwrap();
        signs.recv_timeout(GIVE_UP).unwrap();
    }
}

#[test]
fn the_sleepers_limit_and_the_callers_both_end_a_sleep() {
    let soon = Some(Duration::from_millis(3));
    for (signs, _bells) in [idle(soon, None), idle(None, soon)] {
        (0..3).for_each(|_| signs.recv_timeout(GIVE_UP).unwrap());
    }
}

#[test]
fn a_retry_ends_with_its_result_or_its_limit() {
    let mut attempts = 0..;
    assert_eq!(
        retry(GIVE_UP, || attempts.next().filter(|&it| it == 9)),
        Some(9)
    );
    assert_eq!(retry(Duration::from_millis(3), || None::<()>), None);
}
