#!/bin/bash
# Jobs between nodes under the launchers that speak PMIx: Open MPI 4's and 5's mpirun, and srun.
. "$(dirname "$0")/lib.sh"
need_packages gcc libpmix-dev pkgconf slurm-wlm munge jq
build
if [[ ! ${SYSTEM_TEST_ISOLATED-} ]]; then
    need_conda openmpi-4 openmpi=4.1
    need_conda openmpi-5 openmpi=5
    check "our structures are those of pmix.h"
    (cd "$root" && cargo test --quiet --workspace --test pmix_layout)
fi
isolate
time_limit=60
add_nodes node1 node2
devmpi cc -o sum "$root/tests/system/launchers.c"
devmpi cc -o late "$root/tests/system/pmix_late.c"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 DEVMPI_TRANSPORT=tcp

# expect_job STATUS RANKS COMMAND...
expect_job() {
    expect_status "$1" "$launcher" $(($2 / 2)) "${@:3}"
}

bytes_on_link() {
    echo $(($(ip netns exec node2 sh -c 'cat /sys/class/net/eth1/statistics/[rt]x_bytes' | paste -sd+)))
}

# expect_everything ABORT-STATUS: all that we have runs under $launcher, which takes the ranks on each
# of two nodes and a command.
expect_everything() {
    check "$launcher: the store, and an abort"
    expect_job 0 4 job_neighbours
    expect_equal "$(sort stdout)" "$(printf 'rank %d of 4\n' 0 1 2 3)"
    expect_job "$1" 4 job_neighbours 9

    check "$launcher: checked data crosses the link"
    local before
    before=$(bytes_on_link)
    expect_job 0 2 testring --interface eth1 --check 4 16
    expect_in stdout '^pair: +rank 0 on node1 .* rank 1 on node2'
    (($(bytes_on_link) - before >= 64 << 20)) || fail "the link did not carry the data"

    check "$launcher: an MPI program, and the tools"
    expect_job 0 4 env -u DEVMPI_TRANSPORT ./sum
    expect_equal "$(cat stdout)" "4 ranks, 2 on this node, sum 6"
    expect_job 0 4 env -u DEVMPI_TRANSPORT ./late
    expect_job 0 2 devmpi send_lat -n 10
    # Its verdict depends on the machine's load.
    expect_job 0 4 sh -c 'devmpi sweep --interface eth1 --duration 0.01 --retests 0; true'
    expect_in stdout '^sweep: +4 ranks on 2 nodes'
    expect_in stdout '^coverage: +6 of 6 pairs'

    check "$launcher: a rank that drops its endpoint after an error does not wait for the others"
    # shellcheck disable=SC2016
    SLURM_KILL_BAD_EXIT=1 expect_job failure 2 sh -c '[ $PMIX_RANK = 0 ] && exec yardstick unknown 1 2>said; exec ./late never'
    # A launcher that ends a job may drop its output.
    expect_in said 'no job is named'
    rm said

    check "$launcher: processes that take turns as a rank"
    rm -f runs.json
    expect_job 0 2 testring --repeat 2 --json=runs.json --check --size 4K 4 4
    expect_equal "$(jq -sc 'map(.ranks | map(.host.name))' runs.json)" '[["node1","node2"],["node1","node2"]]'
    expect_job 0 2 testring --repeat 2 --local --size 4K 4 4
    for host in "" --direct; do
        expect_job 0 2 devmpi exec $host testring --check --size 4K 4 4
        expect_in stdout '^nring 4 niter 4 '
    done
}

# The launchers' stand-in for ssh gives each node a /tmp of its own, as a real one has.
install /dev/stdin rsh <<END
#!/bin/sh
mkdir -p $scratch/tmp-\$1
TMPDIR=$scratch/tmp-\$1 exec $scratch/remote -x "\$@"
END
for version in 4 5; do
    install /dev/stdin mpirun-$version <<END
#!/bin/sh
each=\$1
shift
exec $CARGO_TARGET_DIR/openmpi-$version/bin/mpirun --mca plm_rsh_agent $scratch/rsh --bind-to none \\
    --host node1:\$each,node2:\$each -n \$((2 * each)) "\$@"
END
done
install /dev/stdin srun-pmix <<'END'
#!/bin/sh
each=$1
shift
exec srun --mpi=pmix --nodes 2 --ntasks-per-node "$each" "$@"
END

# mpirun's ranks are to use its own library, so they get none from the system.
system_library=$(realpath "$(pkg-config --variable libdir pmix)/libpmix.so")
mount --bind /dev/null "$system_library"
for launcher in ./mpirun-4 ./mpirun-5; do
    expect_everything 9
done

check "without a library, the ranks are refused with the remedy"
expect_status failure env PMIX_NAMESPACE=job PMIX_RANK=0 testring
expect_in stderr 'PMIx launcher, but .*libpmix.so.2.*LD_LIBRARY_PATH'
umount "$system_library"

check "without a server, they are refused and do not run alone"
expect_status failure env PMIX_NAMESPACE=job PMIX_RANK=1 testring
expect_in stderr "job's start failed"

start_slurm node1 node2
launcher=./srun-pmix
expect_everything failure
