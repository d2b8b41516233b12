//! A reduction over a job's ranks, in which no rank reads from all the others.

use super::{Job, JobError};
use crate::Rank;

/// The most reports that a rank reads between two fences. The test below needs several levels.
const GROUP: u32 = if cfg!(test) { 3 } else { 32 };

/// Ranks with their reports, or with the summaries of the groups that they lead.
pub type Reports<'a> = &'a [(Rank, String)];

/// One exchange: each rank reports, the first of each group sums up its group's reports, and so on
/// until rank 0 has summed up the job's. So no rank's work grows as the job does.
///
/// Its format never changes, so that builds of any two versions can tell each other apart.
#[derive(Clone, Copy)]
pub struct Round(pub &'static str);

impl Round {
    /// Gives every rank what `sum_up` makes of all the reports, or the first failure. The outer
    /// error is the launcher's.
    pub fn agree(
        self,
        job: &Job,
        report: Result<String, String>,
        sum_up: impl Fn(Reports) -> Result<String, String>,
    ) -> Result<Result<String, String>, JobError> {
        // A summary is of the `span` ranks from `first`, which writes it.
        let summary = |first: Rank, span: u32| match span >= job.size() {
            true => format!("{}-all", self.0),
            false => format!("{}-{first}.{span}", self.0),
        };
        let read = |first, span| match span {
            1 => (self.report(job, first)).map_err(|why| format!("rank {first}: {why}")),
            _ => decode(job.get(&summary(first, span))),
        };
        let (rank, mut span) = (job.rank(), 1u32);
        job.publish(self.0, &encode(report))?;
        job.fence()?;
        while span == 1 || span < job.size() {
            let wider = span.saturating_mul(GROUP);
            if rank.is_multiple_of(wider) {
                let firsts = (rank..job.size()).step_by(span as usize);
                let reports = firsts.map(|first| Ok((first, read(first, span)?)));
                let reports: Result<Vec<_>, _> = reports.take(GROUP as usize).collect();
                let verdict = reports.and_then(|it| sum_up(&it));
                job.put(&summary(rank, wider), &encode(verdict))?;
            }
            job.fence()?;
            span = wider;
        }
        Ok(read(0, span))
    }

    /// What `rank` reported.
    pub fn report(self, job: &Job, rank: Rank) -> Result<String, String> {
        decode(job.get_from(rank, self.0))
    }
}

fn encode(report: Result<String, String>) -> Vec<u8> {
    (report.map_or_else(|why| format!("-{why}"), |it| format!("+{it}"))).into()
}

fn decode(value: Result<Vec<u8>, JobError>) -> Result<String, String> {
    let value = value.map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(value.get(1..).unwrap_or_default()).into_owned();
    match value.first() {
        Some(b'+') => Ok(text),
        _ => Err(text),
    }
}

#[test]
fn no_rank_reads_more_than_a_group_at_once_and_every_report_counts() {
    use std::os::unix::net::UnixStream;
    for size in [1, 3, 4, 9, 11] {
        let pairs = (0..size).map(|_| UnixStream::pair().unwrap());
        let (served, own): (Vec<_>, Vec<_>) = pairs.unzip();
        super::serve(served, |_| {}).unwrap();
        let join = |reports: Reports| {
            assert!(reports.len() <= 3);
            Ok(String::from_iter(reports.iter().map(|it| it.1.as_str())))
        };
        let take_part = |socket, rank| {
            let job = Job::over(socket, rank, size).unwrap();
            let all = Round("a").agree(&job, Ok(format!("{rank:x}")), join);
            assert_eq!(all.unwrap().unwrap(), "0123456789a"[..size as usize]);
            let report = (rank + 1 < size).then(String::new).ok_or("no".into());
            let failure = Round("b").agree(&job, report, join).unwrap();
            assert_eq!(failure, Err(format!("rank {}: no", size - 1)));
        };
        std::thread::scope(|scope| {
            for (socket, rank) in own.into_iter().zip(0..) {
                scope.spawn(move || take_part(socket, rank));
            }
        });
    }
}
