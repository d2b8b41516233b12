#!/bin/bash
# Our PMI client under MPICH's and Slurm's launchers, and our launcher under MPICH's client.
. "$(dirname "$0")/lib.sh"
need_packages mpich libmpich-dev gcc slurm-wlm munge
build
isolate

mpiexec=(mpiexec.mpich -launcher fork -iface lo)

# expect_three_ranks LAUNCHER...
expect_three_ranks() {
    expect_status 0 "$@" -n 3 job_neighbours
    expect_equal "$(sort stdout)" "$(printf 'rank %d of 3\n' 0 1 2)"
}

check "our ranks under devmpi run"
expect_three_ranks devmpi run
expect_status 9 devmpi run -n 3 job_neighbours 9

check "our ranks under mpiexec, by descriptor and by port"
expect_three_ranks "${mpiexec[@]}" -hosts 127.0.0.1
expect_three_ranks "${mpiexec[@]}" -hosts 127.0.0.1 -pmi-port
expect_three_ranks "${mpiexec[@]}" -hosts 127.0.0.1,127.0.0.2
expect_status 9 "${mpiexec[@]}" -hosts 127.0.0.1 -n 3 job_neighbours 9

check "an MPICH program under devmpi run"
mpicc.mpich -Wall -Werror -o sum "$root/tests/system/launchers.c"
expect_status 0 devmpi run --system-mpi -n 4 ./sum
expect_equal "$(cat stdout)" "4 ranks, 4 on this node, sum 6"
expect_status 9 devmpi run --system-mpi -n 3 ./sum 9
expect_in stderr "rank 2 aborted the job with status 9"

check "our ranks under srun"
start_slurm
expect_three_ranks srun --mpi=pmi2
expect_status failure srun --mpi=pmi2 -n 3 job_neighbours 9

check "a wildcard receive ends when the other ranks exit without finalizing"
devmpi cc -w "$root/libmpi/tests/c/failures.c" -o failures
expect_status 0 devmpi run -n 3 ./failures deserted recv
expect_status 0 srun --mpi=pmi2 -n 3 ./failures deserted recv

check "srun without pmi2 is refused, but one task or an allocation is no launch"
expect_status 1 srun -n 2 job_neighbours
expect_in stderr "srun without pmi2.*--mpi=pmi2.*--local"
for alone in "srun -n 1" "salloc -n 2" "sbatch -n 2 --wait --output stdout --open-mode append --wrap"; do
    # shellcheck disable=SC2086
    expect_status 0 $alone job_neighbours
    expect_in stdout "not in a job"
done

check "Cray's launchers, whose tasks would each run alone, are refused"
for variables in PALS_RANKID=1 "PALS_RANKID=1 PMI_RANK=1" PMI_RANK=1 ALPS_APP_PE=1; do
    # shellcheck disable=SC2086
    expect_status 1 env $variables job_neighbours
    expect_in stderr "offers neither PMI-1 nor PMIx"
done

check "devmpi run inside an allocation"
expect_three_ranks salloc -n 2 devmpi run
