#!/bin/bash
# MPI's windows across nodes, which are network namespaces, on the guest's card, and with ranks that die.
#
#     mpi-windows.sh [KILLS [SEED]]
. "$(dirname "$0")/lib.sh"

# kills COUNT SEED TRANSPORT...
kills() {
    local first=$(($2 * 1000000)) transports=("${@:3}") sizes=(2 3 5) seed ranks
    check "$1 ranks die in epochs on ${transports[*]}, from seed $first"
    for ((seed = first; seed < first + $1; seed++)); do
        ranks=${sizes[seed % 3]}
        expect_status 0 env DEVMPI_TRANSPORT="${transports[seed % ${#transports[@]}]}" \
            devmpi run --bind none -n "$ranks" "$programs/window_soak" $seed
        expect_equal "$(grep -c survived stdout)" $((ranks - 1))
    done
}

if [[ ${1-} == guest ]]; then
    programs=$2 time_limit=400
    check "on a card, a target need make no call"
    DEVMPI_TRANSPORT=verbs expect_status 0 devmpi run -n 3 "$programs/windows" computing
    check "every call works on a card"
    DEVMPI_TRANSPORT=verbs expect_status 0 devmpi run -n 2 "$programs/windows"
    kills 12 1 verbs
    exit
fi

need_packages mpich gcc
build
# The guest's first start installs packages, which needs the network.
[[ ${SYSTEM_TEST_ISOLATED-} ]] || "$root/tests/system/guest" true
isolate
add_nodes a b
programs=$scratch
for program in windows window_soak; do
    devmpi cc -O2 -Wall -Werror -pthread "$root/libmpi/tests/c/$program.c" -o $program
done

check "ranks on two nodes share windows"
expect_status 0 mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface eth0 -hosts a:2,b:2 -n 4 ./windows nodes

kills "${1-300}" "${2-1}" shm tcp

inside=(env "CARGO_TARGET_DIR=$CARGO_TARGET_DIR" "$test_script" guest "$scratch")
GUEST_SECONDS=1200 "$root/tests/system/guest" "${inside[*]@Q}"
