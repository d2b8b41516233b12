//! The small-message jobs of `bench/yardstick.c`, through the Rust API. Prints millions of
//! messages a second.
//!
//! ```text
//! devmpi run -n 2 yardstick pingpong SIZE        one message is one way
//! devmpi run -n 2 yardstick rate SIZE WINDOW     through a ring, one acknowledgement a window
//! yardstick receive|send SIZE WINDOW malloc|device    through a ring, from or to the feed
//! ```

use dev_mpi::{Buffer, Endpoint, Envelope, FeedPlan, Kind, Ring, Slot, Status};
use kernel_sim::clock;
use kernel_sim::open::Options;
use std::error::Error;

const LONG_ENOUGH_NS: u64 = 150_000_000;
const ACKNOWLEDGEMENT: u32 = 1;
const CLOCK: u32 = 2;

/// Blocking sends and receives with the other rank, from one buffer.
struct Mailbox(Buffer);

impl Mailbox {
    #[inline(always)]
    fn exchange(&mut self, endpoint: &mut Endpoint, sender: u32, tag: u32) {
        let (other, len) = (Envelope::new(1 - endpoint.rank(), tag), self.0.len() as u64);
        let request = if endpoint.rank() != sender {
            if let Some(outcome) = endpoint.try_receive(other, &mut self.0) {
                return assert!(outcome.bytes == len);
            }
            endpoint.receive(other, std::mem::take(&mut self.0), len)
        } else if endpoint.try_send(other, &self.0) {
            return endpoint.flush();
        } else {
            endpoint.send(other, std::mem::take(&mut self.0), len)
        };
        let done = endpoint.wait(request);
        assert!(done.outcome.status == Status::Ok && done.outcome.bytes == len);
        self.0 = done.payload.into_buffer().expect("it was a buffer");
    }
}

/// Rounds a second. The batch doubles until it lasts long enough; the shorter ones warm up.
fn time(ring: &mut Ring, mut round: impl FnMut(&mut Ring, u64)) -> f64 {
    let mut clock = Mailbox(Buffer::from(&[0; 8][..]));
    let mut rounds = 4;
    loop {
        clock.exchange(ring.endpoint(), 1, CLOCK);
        let start = clock::now();
        (0..rounds).for_each(|number| round(ring, number));
        clock
            .0
            .copy_from_slice(&(clock::now() - start).to_le_bytes());
        clock.exchange(ring.endpoint(), 0, CLOCK);
        let took = u64::from_le_bytes(clock.0[..].try_into().expect("8 bytes"));
        if took >= LONG_ENOUGH_NS {
            return rounds as f64 * 1e9 / took as f64;
        }
        rounds *= 2;
    }
}

/// Messages a second between a ring and the feed, as `bench/device.c` has them.
fn with_feed(job: &str, size: u32, window: usize, memory: &str) -> Result<f64, Box<dyn Error>> {
    let slot = match job {
        "receive" => Slot::receive(0, 0, size),
        "send" => Slot::send(0, 0, size),
        _ => return Err(format!("no job with the feed is named {job:?}").into()),
    };
    let kind = match memory {
        "device" => Kind::Device,
        _ => Kind::Malloc,
    };
    let plan = FeedPlan {
        size: size as usize,
        ..FeedPlan::default()
    };
    let endpoint = Endpoint::with_feed(plan, &Options::from_environment()?)?;
    let mut ring = Ring::with_slots(endpoint, window)?;
    for (index, mut buffer) in (0..).zip(Buffer::many(kind, plan.size, window)?) {
        buffer.fill(0x3f);
        ring.set(index, slot, buffer)?;
    }
    let mut rounds = 4;
    loop {
        let start = clock::now();
        for _ in 0..rounds {
            ring.arm_all();
            ring.go()?;
        }
        let took = clock::now() - start;
        if took >= LONG_ENOUGH_NS {
            return Ok((rounds * window) as f64 * 1e9 / took as f64);
        }
        rounds *= 2;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (job, size, window) = match &arguments[..] {
        [job, size] => (job.as_str(), size.parse::<u32>()?, 1),
        [job, size, window] => (job.as_str(), size.parse()?, window.parse()?),
        [job, size, window, memory] => {
            let per_second = with_feed(job, size.parse()?, window.parse()?, memory)?;
            println!("{:.6}", per_second / 1e6);
            return Ok(());
        }
        _ => return Err("usage: yardstick pingpong SIZE | rate SIZE WINDOW".into()),
    };
    if kernel_sim::job::Job::from_environment()?.is_none_or(|job| job.size() != 2) {
        return Err("start two ranks".into());
    }
    let mut ring = Ring::open(window)?;
    let rank = ring.endpoint().rank();
    let mut buffers = Buffer::many(Kind::Malloc, size as usize, window + 1)?;
    buffers.iter_mut().for_each(|buffer| buffer.fill(0x3f));
    let per_second = match job {
        "pingpong" => {
            let mut mailboxes: Vec<_> = buffers.into_iter().map(Mailbox).collect();
            time(&mut ring, |ring, number| {
                let sender = number as u32 % 2;
                mailboxes[usize::from(sender == rank)].exchange(ring.endpoint(), sender, 0);
            })
        }
        "rate" => {
            for (index, buffer) in buffers.into_iter().take(window).enumerate() {
                let slot = [Slot::send, Slot::receive][rank as usize](1 - rank, 0, size);
                ring.set(index, slot, buffer)?;
            }
            let mut empty = Mailbox(Buffer::default());
            let windows = time(&mut ring, |ring, _| {
                ring.go().expect("every slot succeeds");
                empty.exchange(ring.endpoint(), 1, ACKNOWLEDGEMENT);
                ring.arm_all();
            });
            windows * window as f64
        }
        _ => return Err(format!("no job is named {job:?}").into()),
    };
    if rank == 0 {
        println!("{:.6}", per_second / 1e6);
    }
    Ok(())
}
