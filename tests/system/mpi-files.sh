#!/bin/bash
# MPI's files from several nodes, which are network namespaces, on disks that fill up or fail,
# and with ranks that die.
#
#     mpi-files.sh [KILLS [SEED]]
. "$(dirname "$0")/lib.sh"
need_packages mpich gcc e2fsprogs mount
build
isolate
add_nodes a b

devmpi cc -O2 "$root/libmpi/tests/c/files.c" -o files
mpiexec=(mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface eth0 -hosts "a:2,b:3" -n 5)

# mount_at DIRECTORY ARGUMENT...
mount_at() {
    mkdir "$1"
    mount "${@:2}" "$1"
    at_exit umount --lazy "$scratch/$1"
}

check "ranks on two nodes share a file"
mkdir roomy
expect_status 0 "${mpiexec[@]}" ./files roomy
expect_in stdout '^passed mistakes'

check "a full disk is an error on every rank of a collective write"
mount_at small -t tmpfs -o size=512k small
expect_status 0 devmpi run -n 3 ./files small full
expect_status 0 "${mpiexec[@]}" ./files small full

check "after a sync, the disk holds the file without the page cache's help"
expect_status 0 mkfs.ext4 -q disk.img 32M
mount_at disk -o loop disk.img
expect_status 0 devmpi run -n 3 ./files disk sync
cp disk.img crashed.img
mount_at crashed -o loop crashed.img
expect_equal "$(stat -c %s crashed/data)" $((6 << 20))
cmp disk/data crashed/data

check "a disk that fails to take the writes fails every rank's sync and close"
# The file system believes that it has more room than there is beneath it.
mount_at thin -t tmpfs -o size=2m thin
expect_status 0 mkfs.ext4 -q -O ^has_journal -N 16 thin/disk.img 32M
mount_at failing -o loop thin/disk.img
expect_status 0 devmpi run -n 3 ./files failing failed-sync

kills=${1-100} first=$((${2-1} * 1000000))
transports=(shm tcp) sizes=(2 3 5 9 19)
for calls in writes others; do
    check "$kills ranks die in collective calls ($calls), from seed $first"
    for ((seed = first; seed < first + kills; seed++)); do
        ranks=${sizes[seed % 5]}
        expect_status 0 env DEVMPI_TRANSPORT="${transports[seed % 2]}" \
            devmpi run --bind none -n "$ranks" ./files roomy kill-in-$calls $seed
        expect_equal "$(grep -c survived stdout)" $((ranks - 1))
    done
done
