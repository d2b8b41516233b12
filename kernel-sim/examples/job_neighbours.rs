//! Each rank checks what the next one published: `devmpi run -n 3 job_neighbours`.
//!
//! Given a status, the last rank aborts the job with it instead.

use std::error::Error;
use std::process::ExitCode;

use kernel_sim::job::{Job, JobError};

/// Every byte value, and more than fits in one of a launcher's values.
fn greeting(rank: u32) -> Vec<u8> {
    (rank..rank + 5000).map(|number| number as u8).collect()
}

fn take_part() -> Result<ExitCode, Box<dyn Error>> {
    let Some(job) = Job::from_environment()? else {
        println!("not in a job");
        return Ok(ExitCode::SUCCESS);
    };
    let (rank, size) = (job.rank(), job.size());
    if let Some(status) = std::env::args().nth(1).filter(|_| rank == size - 1) {
        let status: u8 = status.parse()?;
        job.abort(status.into());
        return Ok(status.into());
    }

    job.put(&format!("greeting-{rank}"), &greeting(rank))?;
    if rank == size - 1 {
        job.put("farewell", b"from the last rank")?;
    }
    job.fence()?;
    let next = (rank + 1) % size;
    assert_eq!(job.get(&format!("greeting-{next}"))?, greeting(next));
    assert_eq!(job.get("farewell")?, b"from the last rank");
    for unsaid in [job.get("unsaid"), job.get_from(next, "unsaid")] {
        assert!(matches!(unsaid, Err(JobError::MissingKey(_))));
    }

    println!("rank {rank} of {size}");
    job.finalize()?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    take_part().unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}
