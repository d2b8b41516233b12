//! Tells from the environment who started this process.

use std::os::fd::RawFd;
use std::str::FromStr;

use super::JobError;

/// Slurm numbers its batch, external and interactive shells from here up.
const FIRST_SLURM_SHELL_STEP: u32 = 0xffff_fff0;

/// Where other launchers put their number of tasks. `mpirun` comes first, since it may itself use
/// `srun` to reach the nodes. `SLURM_NTASKS` is absent: it describes the allocation, not a launch.
const TASK_COUNTS: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_SIZE", "an Open MPI without PMIx"),
    ("SLURM_STEP_NUM_TASKS", "srun without pmi2 or pmix"),
    ("PMI_SIZE", "an unknown launcher"),
];

/// What marks the launchers that do not tell their number of tasks, which may be several.
const UNCOUNTED: [(&str, &str); 4] = [
    ("PALS_RANKID", "Cray PALS"),
    ("ALPS_APP_PE", "Cray ALPS"),
    ("PMI_RANK", "an unknown launcher"),
    ("PMIX_RANK", "an unknown launcher"),
];

/// How the name of a job begins whose PMIx server is Slurm's.
const SLURM_NAMESPACE: &str = "slurm.pmix.";

/// Holds the task's number for a program whose launcher's variables have been taken from it.
pub const TASK_VARIABLE: &str = "DEVMPI_TASK";

/// Holds `I/N` in the I-th of N processes that take turns as one rank, on its inherited connection.
/// The first greets the launcher, the last finalizes, and each has keys of its own.
pub const LAUNCH_VARIABLE: &str = "DEVMPI_LAUNCH";

/// The `I` and `N` of [`LAUNCH_VARIABLE`].
pub fn turn() -> Option<(u32, u32)> {
    let text = std::env::var(LAUNCH_VARIABLE).ok()?;
    let (number, count) = text.split_once('/')?;
    number.parse().ok().zip(count.parse().ok())
}

/// Where launchers put a task's number, the innermost first.
const TASK_NUMBERS: [&str; 7] = [
    "PMI_RANK",
    "PMI_ID",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "SLURM_PROCID",
];

/// This process's number, if a launcher of any kind has started it as one of several tasks.
pub fn task_among_several() -> Option<u32> {
    task(|name| std::env::var(name).ok())
}

/// Whether this process is rank 0, or in no job. It does not join the job.
pub fn is_first_rank() -> bool {
    let name = if offers_pmix() {
        "PMIX_RANK"
    } else {
        "PMI_RANK"
    };
    std::env::var(name).map_or(true, |rank| rank == "0")
}

/// Whether this process would join its job through PMIx.
pub fn offers_pmix() -> bool {
    let launcher = Launcher::detect(|name| std::env::var(name).ok());
    matches!(launcher, Ok(Some(Launcher::Pmix)))
}

fn task(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let launched = match Launcher::detect(&variable) {
        Ok(None | Some(Launcher::Descriptor { size: 1, .. })) => &[][..],
        _ => &TASK_NUMBERS,
    };
    let mut names = [TASK_VARIABLE].iter().chain(launched);
    names.find_map(|name| number(&variable, name).ok())
}

/// How to reach the launcher: by PMI-1 in one of two ways, or by PMIx.
#[derive(Debug, PartialEq)]
pub enum Launcher {
    Descriptor { fd: RawFd, rank: u32, size: u32 },
    Port { address: String, id: u32 },
    Pmix,
}

impl Launcher {
    /// Reads the environment through `variable`. `None` means that this process is alone.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, JobError> {
        if variable("PMI_FD").is_some() {
            return Ok(Some(Launcher::Descriptor {
                fd: number(&variable, "PMI_FD")?,
                rank: number(&variable, "PMI_RANK")?,
                size: number(&variable, "PMI_SIZE")?,
            }));
        }
        if let Some(address) = variable("PMI_PORT") {
            let id = number(&variable, "PMI_ID")?;
            return Ok(Some(Launcher::Port { address, id }));
        }
        let in_slurm_shell =
            number(&variable, "SLURM_STEP_ID").is_ok_and(|id: u32| id >= FIRST_SLURM_SHELL_STEP);
        let namespace = variable("PMIX_NAMESPACE").filter(|_| variable("PMIX_RANK").is_some());
        // Another PMIx launcher may have used `srun` to start its daemons.
        let is_slurms = !in_slurm_shell
            && (namespace.as_ref()).is_none_or(|name| name.starts_with(SLURM_NAMESPACE));
        for (name, launcher) in TASK_COUNTS {
            if variable(name).is_some() && (is_slurms || !name.starts_with("SLURM")) {
                return match number::<u32>(&variable, name)? {
                    0 | 1 => Ok(None),
                    _ if namespace.is_some() => Ok(Some(Launcher::Pmix)),
                    _ => Err(JobError::ForeignLauncher(launcher)),
                };
            }
        }
        if namespace.is_some() {
            return Ok(Some(Launcher::Pmix));
        }
        // A child that has left the job of `devmpi run` or `mpiexec` may keep its `PMI_RANK`.
        let is_left_over = |name| name == "PMI_RANK" && variable("MPI_LOCALRANKID").is_some();
        let is_set = |name| variable(name).is_some() && !is_left_over(name);
        match UNCOUNTED.iter().find(|(name, _)| is_set(name)) {
            Some((_, launcher)) => Err(JobError::ForeignLauncher(launcher)),
            None => Ok(None),
        }
    }
}

fn number<T: FromStr>(
    variable: impl Fn(&str) -> Option<String>,
    name: &'static str,
) -> Result<T, JobError> {
    let bad = |problem| JobError::Variable { name, problem };
    let text = variable(name).ok_or_else(|| bad("is missing".to_owned()))?;
    text.parse()
        .map_err(|_| bad(format!("is {text:?}, not a number")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(environment: &str) -> impl Fn(&str) -> Option<String> {
        |name| {
            let mut pairs = environment.split(' ').filter_map(|w| w.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        }
    }

    fn detect(environment: &str) -> Result<Option<Launcher>, JobError> {
        Launcher::detect(variables(environment))
    }

    #[test]
    fn a_task_has_a_number_only_among_several() {
        for (environment, number) in [
            ("SLURM_NTASKS=8 SLURM_PROCID=0", None),
            ("PMI_FD=5 PMI_RANK=0 PMI_SIZE=1", None),
            ("SLURM_PROCID=7 PMI_FD=5 PMI_RANK=1 PMI_SIZE=2", Some(1)),
            ("SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=7", Some(7)),
            ("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3", Some(3)),
            ("DEVMPI_TASK=2", Some(2)),
        ] {
            assert_eq!(task(variables(environment)), number, "{environment}");
        }
    }

    #[test]
    fn an_allocation_or_a_single_task_is_no_launch() {
        for environment in [
            "",
            "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0",
            "PMI_RANK=1 MPI_LOCALRANKID=1",
            "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=8",
            "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
            "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0",
        ] {
            assert_eq!(detect(environment).unwrap(), None, "{environment}");
        }
    }

    #[test]
    fn several_tasks_without_pmi_are_refused_with_the_remedy() {
        for (environment, launcher) in [
            ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2", "srun without"),
            ("OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1", "Open MPI"),
            ("PMIX_RANK=0", "unknown"),
            ("PALS_RANKID=1", "PALS"),
            ("PALS_RANKID=1 PMI_RANK=1", "PALS"),
            ("ALPS_APP_PE=0", "ALPS"),
            ("PMI_RANK=1", "unknown"),
            ("PMI_SIZE=2 PMI_RANK=0", "unknown"),
        ] {
            let message = detect(environment).unwrap_err().to_string();
            for part in [launcher, "--mpi=pmi2", "--local"] {
                assert!(message.contains(part), "{message}");
            }
        }
    }

    #[test]
    fn pmix_is_used_unless_its_own_launcher_started_one_task() {
        for (job, others, is_joined) in [
            ("7", "", true),
            ("7", "OMPI_COMM_WORLD_SIZE=2", true),
            ("7", "OMPI_COMM_WORLD_SIZE=1", false),
            ("7", "PALS_RANKID=0 PMI_RANK=0", true),
            ("7", "SLURM_STEP_NUM_TASKS=1", true),
            ("slurm.pmix.7.0", "SLURM_STEP_NUM_TASKS=2", true),
            ("slurm.pmix.7.0", "SLURM_STEP_NUM_TASKS=1", false),
        ] {
            let found = detect(&format!("PMIX_RANK=0 PMIX_NAMESPACE={job} {others}"));
            let expected = is_joined.then_some(Launcher::Pmix);
            assert_eq!(found.unwrap(), expected, "{job} {others}");
        }
    }

    #[test]
    fn a_pmi_descriptor_wins_over_an_outer_launcher() {
        let found = detect("SLURM_STEP_NUM_TASKS=4 PMI_FD=5 PMI_RANK=1 PMI_SIZE=2");
        let (fd, rank, size) = (5, 1, 2);
        let expected = Launcher::Descriptor { fd, rank, size };
        assert_eq!(found.unwrap(), Some(expected));
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (environment, problem) in [
            ("PMI_FD=5 PMI_SIZE=2", "PMI_RANK is missing"),
            ("PMI_FD=five", "PMI_FD is \"five\", not a number"),
        ] {
            let message = detect(environment).unwrap_err().to_string();
            assert!(message.ends_with(problem), "{message}");
        }
    }
}
