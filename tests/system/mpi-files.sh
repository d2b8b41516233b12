#!/bin/bash
# MPI's files from several nodes, which are network namespaces, and on a disk that fills up.
. "$(dirname "$0")/lib.sh"
need_packages mpich gcc
build
isolate
add_nodes a b

devmpi cc -O2 "$root/libmpi/tests/c/files.c" -o files
mpiexec=(mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface eth0 -hosts "a:2,b:3" -n 5)
mkdir roomy small
mount -t tmpfs -o size=512k small small
at_exit umount "$scratch/small"

check "ranks on two nodes share a file"
expect_status 0 "${mpiexec[@]}" ./files roomy
expect_in stdout '^passed mistakes'

check "a full disk is an error on every rank of a collective write"
expect_status 0 devmpi run -n 3 ./files small full
expect_status 0 "${mpiexec[@]}" ./files small full
