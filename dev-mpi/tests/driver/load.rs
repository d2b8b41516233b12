//! Very long messages, and very many.

use crate::support::*;
use dev_mpi::{
    ANY, Command, Device, Envelope, Fault, Order, Outcome, Payload, Ring, Slot, Slots, Status, Step,
};
use kernel_sim::wait::Wake;
use nix::errno::Errno;
use rand::rngs::SmallRng;
use rand::{SeedableRng, seq::SliceRandom};

/// A host with one slot at address 64, whose buffer is of any length.
struct Boundless {
    slot: Slot,
    returned: Option<Payload>,
}

impl Slots for Boundless {
    fn register(&mut self, address: u64, count: usize) -> Result<(), Fault> {
        ((address, count) == (64, 1)).then_some(()).ok_or(Fault)
    }

    fn order(&self, _: usize) -> Option<Order> {
        self.slot.order()
    }

    fn lend(&mut self, _: usize, _: Order) -> Result<Payload, Fault> {
        Ok(Box::<Milestones>::default().into())
    }

    fn complete(&mut self, _: usize, outcome: Outcome, lent: Option<Payload>) {
        self.slot.complete(outcome);
        self.returned = lent;
    }
}

#[test]
fn a_slot_moves_more_than_4_gib() {
    let (count, datatype, len) = (0x10_0101, 4096, 0x1_0010_1000);
    let mut devices = endpoints::<2>().map(|endpoint| {
        let slot = [Slot::send(1, 0, count), Slot::receive(0, 0, count)][endpoint.rank() as usize];
        let (slot, returned) = (Slot { datatype, ..slot }, None);
        let mut device = Device::new(endpoint, Boundless { slot, returned });
        let mut register = |address| {
            let command = Command::Register { address, count: 1 };
            device.run(command, Wake::default(), || false)
        };
        register(64).unwrap();
        // The earlier ring stands.
        assert_eq!(register(128).unwrap_err().errno(), Errno::EFAULT);
        (device.start(Command::Go).unwrap(), device)
    });
    eventually(|| {
        // A yield after each chunk would take minutes on a busy machine.
        let mut step = || {
            devices
                .each_mut()
                .map(|(running, device)| device.step(running))
        };
        (0..100).any(|_| step() == [Step::Finished(Ok(())), Step::Finished(Ok(()))])
    });
    for (_, device) in &mut devices {
        assert_eq!(
            (device.memory().slot.status, device.memory().slot.bytes),
            (0, len)
        );
    }
    let sink = devices[1].1.memory().returned.take().unwrap();
    assert_eq!(sink.into_chunks::<Milestones>().unwrap().seen, len);
}

#[test]
fn after_100_000_sends_a_last_with_another_tag_can_be_received_first() {
    for receiver in [1, 0] {
        let mut all = endpoints::<2>();
        let to = |tag| Envelope::new(receiver as u32, tag);
        let sends = Vec::from_iter((0..100_000).map(|number| send(&mut all[0], to(1), number, 8)));
        let _last = send(&mut all[0], to(2), 100_000, 8);
        let last = receive(&mut all[receiver], Envelope::new(0, 2), 8);
        assert_received(finish(&mut all, receiver, last), 100_000, 8);

        let receives = sends
            .iter()
            .map(|_| receive(&mut all[receiver], Envelope::new(0, 1), 8));
        for ((received, sent), number) in Vec::from_iter(receives).into_iter().zip(sends).zip(0..) {
            assert_received(finish(&mut all, receiver, received), number, 8);
            assert_eq!(finish(&mut all, 0, sent).outcome.status, Status::Ok);
        }
    }
}

fn shuffled_tags(seed: u64) -> Vec<u32> {
    let mut tags = Vec::from_iter(0..10_000);
    tags.shuffle(&mut SmallRng::seed_from_u64(seed));
    tags
}

#[test]
fn ten_thousand_waiting_requests_match_in_any_order() {
    for messages_first in [true, false] {
        let mut all = endpoints::<2>();
        let send_all = |all: &mut [_]| {
            for tag in shuffled_tags(1) {
                _ = send(&mut all[0], Envelope::new(1, tag), tag.into(), 8);
            }
            fence(all);
        };
        if messages_first {
            send_all(&mut all);
        }
        let receives = Vec::from_iter(shuffled_tags(2).into_iter().map(|tag| {
            let from = Envelope::new([0, ANY][tag as usize % 2], tag);
            (tag, receive(&mut all[1], from, 8))
        }));
        if !messages_first {
            send_all(&mut all);
        }
        for (tag, received) in receives {
            assert_received(finish(&mut all, 1, received), tag.into(), 8);
        }
    }
}

#[test]
fn ten_thousand_waiting_receives_can_be_cancelled_in_any_order() {
    let mut all = endpoints::<2>();
    let from = |index: u32| Envelope::new(0, index % 3);
    let mut receives =
        Vec::from_iter((0..10_000).map(|index| receive(&mut all[1], from(index), 8)));
    for index in shuffled_tags(3).into_iter().filter(|&index| index != 9999) {
        assert!(all[1].cancel(&receives[index as usize]));
    }
    let _sent = send(&mut all[0], Envelope::new(1, 0), 1, 8);
    assert_received(finish(&mut all, 1, receives.pop().unwrap()), 1, 8);
}

/// Each round sends over twice the credit, so the second shows that a loan can be taken again.
#[test]
fn rings_that_both_send_before_they_receive_do_not_deadlock() {
    const SLOTS: usize = 5000;
    const LEN: usize = 1000;
    let take_part = |mut ring: Ring| {
        let peer = 1 - ring.endpoint().rank();
        for only_polls in [false, true] {
            for index in 0..SLOTS {
                let slot = Slot::send(peer, 0, LEN as u32);
                ring.set(index, slot, message(index as u64, LEN)).unwrap();
            }
            match only_polls {
                true => assert_eq!(poll_out(std::slice::from_mut(&mut ring)), []),
                false => ring.go().unwrap(),
            }
            for index in 0..SLOTS {
                let slot = Slot::receive(peer, 0, LEN as u32);
                ring.set(index, slot, room(LEN)).unwrap();
            }
            ring.go().unwrap();
            for index in 0..SLOTS {
                assert_message(ring.buffer(index).unwrap(), index as u64, LEN);
            }
        }
    };
    std::thread::scope(|scope| {
        for ring in rings::<2>(SLOTS) {
            scope.spawn(move || take_part(ring));
        }
    });
}
