#!/bin/bash
# The ofi transport with libfabric 2, with kills, and on the verbs provider in the guest.
. "$(dirname "$0")/lib.sh"
need_packages libfabric-dev
build
here=$root/tests/system
prefix=$CARGO_TARGET_DIR/libfabric-2
need_conda libfabric-2 'libfabric>=2,<3'

"$here/ofi.sh" "$prefix"

check "a provider that injects only 16 bytes, as opx does"
tests=$(build_test devmpi-ofi ofi)
LD_LIBRARY_PATH=$prefix/lib FI_PROVIDER=tcp FI_TCP_MAX_INJECT=16 unshare --net \
    sh -ec 'ip link set lo up; "$0" --quiet --skip layout' "$tests"

# A killed rank leaves the shm provider's file behind, so the ranks get a /dev/shm of their own.
mkdir files work
traffic="exec unshare --mount sh -c 'mount --bind $scratch/files /dev/shm &&
    exec stress messages --depth 16 --count 2000 --seed \$SEED'"
for library in "" "$prefix/lib"; do
    export LD_LIBRARY_PATH=$library
    check "kills with ${library:-the library of Debian}"
    FI_PROVIDER=tcp "$here/stress.sh" kills ofi 30 1
    FI_PROVIDER=shm DEVMPI_TRANSPORT=ofi TMPDIR=$scratch/work env --chdir work \
        unshare --net --mount --pid --kill-child --mount-proc \
        sh -ec 'ip link set lo up; mount -t tmpfs shm /dev/shm; "$@"' sh \
        stress kills --count 50 --seed 1 --ranks 3 --begun begins --ended checked "$traffic"
done
unset LD_LIBRARY_PATH

check "the verbs provider, which is picked unasked, and kills on it"
# ofi_rxm sizes its completion queue for 1,024 peers, which is more than Soft-RoCE has.
GUEST_SECONDS=3000 "$here/guest" "set -e; cd /dev/shm; export DEVMPI_TRANSPORT=ofi FI_UNIVERSE_SIZE=16
    for library in '' ${prefix@Q}/lib; do
        export LD_LIBRARY_PATH=\$library
        testring --check --size 256K --json 2 2 | grep -q 'verbs;ofi_rxm'
        ${tests@Q} --quiet --color never --skip layout
        stress kills --count 4 --seed 1 --ranks 2 --begun Proceeding --ended bandwidth \
            'exec testring --check --size 64K 4 16'
    done"
