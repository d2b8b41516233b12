#!/bin/bash
# The ofi transport on libfabric's tcp and shm providers.
#
#     ofi.sh [PREFIX]    uses the libfabric under PREFIX in place of Debian's
. "$(dirname "$0")/lib.sh"
need_packages gcc libfabric-dev
build
OFI_TESTS=${OFI_TESTS:-$(build_test devmpi-ofi ofi)}
export OFI_TESTS
isolate
mount -t tmpfs shm /dev/shm
unset FI_PROVIDER FI_MR_CACHE_MONITOR
devmpi cc "$root/tests/system/ofi_signals.c" -o signals
devmpi cc "$root/libmpi/tests/c/collectives.c" -o collectives
gcc -pthread -I"$root/dev-mpi/include" -I"$root/dev-mpi/contract" "$root/tests/system/direct_last_sends.c" -o last_sends
(($# == 0)) || export LD_LIBRARY_PATH=$1/lib CPATH=$1/include

check "libfabric is not loaded unasked, and a software provider is not picked unasked"
FI_PROVIDER=tcp expect_status 0 devmpi run -n 2 ./signals
expect_in stdout '^not loaded$'
expect_status failure testring --transport ofi 1 1
expect_in stderr 'finds no card.*FI_PROVIDER=tcp'
FI_PROVIDER=^shm expect_status failure testring --transport ofi 1 1
expect_in stderr 'finds no card'
FI_PROVIDER=cxi expect_status failure testring --transport ofi 1 1
expect_in stderr 'FI_PROVIDER=cxi names no provider'
FI_PROVIDER=tcp expect_status failure testring --transport ofi --card eth7 1 1
expect_in stderr 'has no domain eth7: it has lo'

export DEVMPI_TRANSPORT=ofi
for provider in tcp shm; do
    export FI_PROVIDER=$provider
    check "$provider: the layouts, the conformance suite and the faults"
    time_limit=600 expect_status 0 "$OFI_TESTS"

    check "$provider: testring, and what its record names"
    expect_status 0 testring --check --json 4 4
    expect_in stdout "\"provider\": *\"$provider"
    expect_in stdout '"domain": *"(lo|shm)"'
    path='RMA read'
    [[ $provider == tcp ]] && grep -q '"libfabric":"1\.' stdout && path='staged sends'
    expect_in stdout "$path"

    check "$provider: MPI programs keep their signals, and compute the right results"
    expect_status 0 devmpi run -n 2 ./signals
    expect_in stdout '^loaded$'
    expect_status 0 devmpi run -n 3 ./collectives

    check "$provider: finished sends outlive a close, an exec and a failure"
    for end in close exec fail; do
        expect_status 0 devmpi run -n 2 devmpi exec --direct sh -c "./last_sends $end; true"
        expect_in stdout '^all came$'
    done

    check "$provider: the tools"
    for tool in {send,write,read}_{bw,lat}" -n 20 -s 64K" "dtest -D -b 64K -B 4" "netpipe --quick --start 64K --end 64K --reps 1"; do
        # shellcheck disable=SC2086
        expect_status 0 devmpi run -n 2 devmpi $tool --json
        expect_in stdout "\"provider\": *\"$provider"
    done
done

check "the tcp provider between nodes: sweep tests each domain, and doctor lists them"
export FI_PROVIDER=tcp
add_nodes a b
on_nodes=(devmpi run -n 2 sh -c 'exec "$0" -x "$(echo a b | cut -d" " -f$((PMI_RANK + 1)))" "$*"' "$scratch/remote")
expect_status 0 "${on_nodes[@]}" testring --check 4 4
expect_status 0 "${on_nodes[@]}" devmpi sweep --size 64K --tolerance 99.99 --json
expect_in stdout '"provider": *"tcp'
expect_in stdout '"eth1"'
expect_status 0 "${on_nodes[@]}" devmpi doctor
expect_in stdout '^ok +cards +2 of 2 ports'

check "a link that fails in mid-run is reported, although the ranks still reach each other over TCP"
{
    eventually sh -c 'ip netns exec b ss -Htni src 10.0.1.2 | grep -Eq "bytes_(received|acked):[0-9]{7}"'
    ip link set port1-2 down
} &
expect_status failure "${on_nodes[@]}" testring --card eth1 --interface eth0 --peer-timeout 2 4 10000000
expect_in stderr 'libfabric has carried nothing'
