//! A progress bar that costs the timed loop one store.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::output;

/// Runs shorter than this show nothing.
const DELAY: Duration = Duration::from_secs(1);

/// The drawing thread may share a core with the timed loop, so it wakes seldom.
const REDRAW: Duration = Duration::from_millis(250);

/// The shortest time before each line, where lines stand in for the bar.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

/// A bar on standard error, if that is a terminal. Dropping it clears the bar.
///
/// `srun` and `mpiexec` put a pipe between a task and the terminal, so a task prints a line now and
/// then instead.
#[derive(Debug)]
pub struct Progress {
    done: Arc<CachePadded<AtomicU32>>,
    /// Scales a 64-bit count to fit the 32-bit atomic.
    shift: u32,
    bar: ProgressBar,
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// A bar for `total` steps, which [`set`](Progress::set) advances.
    pub fn start(label: &str, total: u64) -> Progress {
        Progress::new(label, total, |done| done.load(Ordering::Relaxed).into())
    }

    /// A bar that fills by itself over `duration`.
    pub fn timed(label: &str, duration: Duration) -> Progress {
        let start = Instant::now();
        let total = duration.as_secs().min(u32::MAX.into()) as u32;
        Progress::new(label, total.into(), move |_| start.elapsed().as_secs())
    }

    /// A bar that never shows, for the ranks that do not report.
    pub fn hidden() -> Progress {
        Progress {
            done: Arc::default(),
            shift: 0,
            bar: ProgressBar::hidden(),
            painter: None,
        }
    }

    fn new(
        label: &str,
        total: u64,
        position: impl Fn(&AtomicU32) -> u64 + Send + 'static,
    ) -> Progress {
        let mut progress = Progress::hidden();
        let is_terminal = io::stderr().is_terminal();
        if !is_terminal && kernel_sim::job::task_among_several().is_none() {
            return progress;
        }
        progress.shift = u32::BITS.saturating_sub(total.leading_zeros());
        let (bar, done) = (progress.bar.clone(), progress.done.clone());
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta} left");
        bar.set_style(style.expect("the template is well formed"));
        bar.set_length(total >> progress.shift);
        bar.set_message(label.to_owned());
        let (stop, stopped) = mpsc::channel();
        let paint = move || {
            let outlasts = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if !is_terminal {
                while outlasts(BETWEEN_LINES.max(bar.elapsed() / 2)) {
                    let percent = position(&done) * 100 / bar.length().unwrap_or(0).max(1);
                    let (label, seconds) = (bar.message(), bar.elapsed().as_secs());
                    output::complain(format_args!(
                        "{label}: {}% after {seconds} s",
                        percent.min(100)
                    ));
                }
            } else if outlasts(DELAY) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.set_position(position(&done));
                while outlasts(REDRAW) {
                    bar.set_position(position(&done));
                }
                bar.finish_and_clear();
            }
        };
        // A run is worth more than its bar, so it goes on without the thread.
        let painter = thread::Builder::new().spawn(paint).ok();
        progress.painter = painter.map(|thread| (stop, thread));
        progress
    }

    /// Notes that `done` steps are complete.
    #[inline]
    pub fn set(&self, done: u64) {
        let scaled = (done >> self.shift) as u32;
        self.done.store(scaled, Ordering::Relaxed);
    }

    /// Takes the bar off the terminal while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.painter.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
