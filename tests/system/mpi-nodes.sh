#!/bin/bash
# MPI's collectives on several nodes, which are network namespaces: their results, and who talks.
. "$(dirname "$0")/lib.sh"
need_packages mpich gcc
build
isolate
add_nodes a b c

devmpi cc -O2 "$root/tests/system/mpi_talkers.c" -o talkers
for name in collectives shared soak; do
    devmpi cc -O2 -pthread "$root/libmpi/tests/c/$name.c" -o $name
done
mpiexec=(mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface eth0)

# expect_talkers HOSTS COUNT LEADERS EXCEPTIONS: of 9 ranks only the leaders send, except in the
# calls that match the pattern.
expect_talkers() {
    expect_status 0 "${mpiexec[@]}" -hosts "$1" -n 9 ./talkers "$2"
    expect_equal "$(wc -l <stdout)" 10
    expect_equal "$(grep -Ev "^($4) |^\w+ $3$" stdout)" ""
}

check "only one rank of each node talks"
expect_talkers a:3,b:3,c:3 2 "0 3 6" none
expect_talkers a:4,b:4,c:1 2 "0 4 8" none

check "the same for long data, but an all-to-all's blocks go straight to their ranks"
expect_talkers a:3,b:3,c:3 20000 "0 3 6" Alltoall
expect_in stdout '^Alltoall 0 1 2 3 4 5 6 7 8$'

check "the same for ranks dealt out in turn, but a scan must keep their order"
expect_talkers a,b,c 2 "0 1 2" Scan

check "the results are right in blocks, in turn, and with a node that is cut into groups"
expect_status 0 "${mpiexec[@]}" -hosts a:3,b:1,c:2 -n 6 ./collectives
expect_status 0 "${mpiexec[@]}" -hosts a,b -n 5 ./collectives
time_limit=600 expect_status 0 "${mpiexec[@]}" -hosts a:2,b:17 -n 19 ./collectives
expect_in stdout '^passed nobody_leaves_a_barrier'

check "so are random ones, and those of several threads"
expect_status 0 "${mpiexec[@]}" -hosts a:3,b:1,c:2 -n 6 ./soak 100 1
expect_status 0 "${mpiexec[@]}" -hosts a,b -n 4 ./shared threads
