//! What a large job asks of its launcher's store. The ranks are threads.

use super::*;
use crate::sweep::schedule::Step;
use kernel_sim::job::pairing::find_role;
use kernel_sim::job::{JobError, Key, Startup};
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};

/// About as many of a value's bytes as PMI-1 stores under one key.
const BYTES_PER_KEY: usize = 400;

type Values = Mutex<HashMap<String, Vec<u8>>>;

/// One rank's connection to a store, which counts the keys that it puts and gets.
#[derive(Debug)]
struct Counting {
    shared: Arc<(Values, Barrier)>,
    puts: AtomicUsize,
    gets: AtomicUsize,
}

impl Startup for Counting {
    fn put(&self, key: Key, value: &[u8]) -> Result<(), JobError> {
        (self.puts).fetch_add(1 + value.len() / BYTES_PER_KEY, Relaxed);
        let mut values = self.shared.0.lock().unwrap();
        values.insert(key.to_string(), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<(), JobError> {
        self.shared.1.wait();
        Ok(())
    }

    fn get(&self, key: Key) -> Result<Vec<u8>, JobError> {
        let value = self.shared.0.lock().unwrap()[&key.to_string()].clone();
        (self.gets).fetch_add(1 + value.len() / BYTES_PER_KEY, Relaxed);
        Ok(value)
    }

    fn node_map(&self, _: u32) -> Result<Option<Vec<u32>>, JobError> {
        Ok(None)
    }

    fn finalize(&self) -> Result<(), JobError> {
        Ok(())
    }

    fn abort(&self, _: i32) {}
}

/// The most keys that any rank puts, and the most that any gets, when each runs `take_part`.
fn most_keys(size: u32, take_part: impl Fn(Job) + Sync) -> [usize; 2] {
    let shared = Arc::new((Mutex::default(), Barrier::new(size as usize)));
    let connect = |_| Counting {
        shared: shared.clone(),
        puts: 0.into(),
        gets: 0.into(),
    };
    let ranks = Vec::from_iter((0..size).map(connect).map(Arc::new));
    thread::scope(|scope| {
        for (startup, rank) in ranks.iter().zip(0..) {
            let (job, take_part) = (Job::new(startup.clone(), rank, size).unwrap(), &take_part);
            scope.spawn(move || {
                // After a panic, the others would wait in a fence for ever.
                let run = std::panic::AssertUnwindSafe(|| take_part(job));
                std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
            });
        }
    });
    let most =
        |count: fn(&Counting) -> &AtomicUsize| ranks.iter().map(|it| count(it).load(Relaxed)).max();
    [most(|it| &it.puts).unwrap(), most(|it| &it.gets).unwrap()]
}

/// Starts a sweep, and has the last two ranks test each other in each of so many `batches`.
fn sweep(job: Job, batches: usize) {
    let size = job.size() as usize;
    let network = Options {
        peer_timeout: Duration::from_secs(600),
        ..Options::default()
    };
    let (mut worker, fabric) = Worker::join(job, network).unwrap();
    let Some(fabric) = fabric else {
        return worker.follow().unwrap();
    };
    assert!((fabric.placements.iter().map(|it| it.rank)).eq(0..size as u32));
    let batch = Batch {
        plan: Plan {
            size: 1024,
            duration: Some(Duration::from_millis(1)),
            sleeps: true,
            ..Plan::default()
        },
        steps: vec![Step::Pairs(vec![[size - 2, size - 1]])],
        seats: vec![Some((0, "shm".into())); size],
        within_nodes: true,
    };
    for _ in 0..batches {
        let outcomes = worker.run(&batch, &mut || {}).unwrap();
        let tested = outcomes.iter().filter(|it| it.2.is_ok()).map(|it| it.1);
        assert!(tested.eq([size - 2, size - 1]), "{outcomes:?}");
    }
    assert_eq!(worker.inventories().unwrap().len(), size);
    worker.end().unwrap();
}

/// Rank 0 puts and gets the most. In each reduction it sums up two levels, of at most 32 values each.
#[test]
fn a_sweep_puts_as_few_keys_at_any_size_and_no_rank_reads_from_all() {
    assert_eq!(most_keys(256, |job| sweep(job, 3)), [10, 3 * (32 + 8 + 1)]);
    assert_eq!(
        most_keys(1024, |job| sweep(job, 1)),
        [10, 3 * (32 + 32 + 1)]
    );
}

#[test]
fn pairing_up_puts_as_few_keys_at_any_size_and_no_rank_reads_from_all() {
    let pair_up = |job: Job| {
        let (role, size) = (find_role(&job, "plan").unwrap(), job.size());
        assert_eq!(role.partner, (job.rank() + size / 2) % size);
    };
    assert_eq!(most_keys(256, pair_up), [3, 32 + 8 + 1]);
    assert_eq!(most_keys(1024, pair_up), [3, 32 + 32 + 1]);
}
