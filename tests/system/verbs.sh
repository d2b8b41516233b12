#!/bin/bash
# The verbs transport and the card's own queue pairs, on Soft-RoCE in the guest.
. "$(dirname "$0")/lib.sh"

if (($# == 0)); then
    need_packages gcc libibverbs-dev librdmacm-dev perftest procps strace util-linux
    build
    card_tests=$(build_test devmpi-verbs verbs)
    check "our bindings agree with verbs.h"
    expect_status 0 "$card_tests" layout::
    expect_in stdout "ok. 1 passed"
    cc -O2 -I "$root/dev-mpi/include" "$root/dev-mpi/examples/receive.c" -o receive
    inside=(env "CARGO_TARGET_DIR=$CARGO_TARGET_DIR" "$test_script"
        "$card_tests" "$(build_test devmpi-transports conformance)" "$scratch/receive")
    GUEST_SECONDS=900 "$root/tests/system/guest" "${inside[*]@Q}"
    exit
fi
card_tests=$1 conformance=$2 receive=$3

check "the card's queue pairs, and the transport's costs and faults"
"$card_tests" --quiet --color never --test-threads 1 --skip layout:: --skip counted:: --skip striping::

check "the conformance suite"
DEVMPI_TRANSPORT=verbs "$conformance" --quiet --color never --skip mailbox::

check "steady traffic makes no system call but the emulated card's doorbell and the cache's check"
# The test's own deadline reads the clock, which in the guest is a system call.
expect_status 0 strace -f -y -o calls --seccomp-bpf --trace '!clock_gettime' \
    "$card_tests" --test-threads 1 steady_traffic
sed -n '/steady-from/,/steady-to/p' calls >steady
expect_in steady "steady-to"
expect_equal "$(grep -Ev 'steady-|UFFDIO_CONTINUE|ppoll|resumed|write\(.*/uverbs0>' steady)" ""

check "a stock perftest can be the other end"
"$root/tests/system/perftest_verbs.sh" quick

check "testring is fed by RDMA reads"
expect_status 0 testring --transport verbs 4 128
expect_in stdout "total bytes transferred: 512MB"
expect_in stdout "^transport: +verbs.*rxe0"
expect_in stdout "^copy path: +RDMA read"
expect_in stdout "^emulated"

check "the record has the choices that were made"
DEVMPI_CARD=rxe0:1 expect_status 0 devmpi run -n 2 \
    testring --transport verbs --gid-index 0 --traffic-class 96 --service-level 3 --json 2 2
for setting in '"card":"rxe0"' '"gid_index":"0"' '"traffic_class":"96"' '"service_level":"3"'; do
    expect_in stdout "$setting"
done

check "ranks on two nodes take the card unasked"
# A network namespace is a node. It shares the card, and has a link of its own for TCP.
touch second_node
unshare --net=second_node true
ip link add first type veth peer second netns "$scratch/second_node"
ip address add 198.51.100.1/24 dev first
ip link set first up
nsenter --net=second_node sh -c \
    'ip address add 198.51.100.2/24 dev second; ip link set second up; ip link set lo up'
at_exit umount second_node
# shellcheck disable=SC2016
two_nodes=(devmpi run -n 2 sh -c '[ "$PMI_RANK" = 0 ] || set nsenter --net=second_node "$@"; exec "$@"' rank)
expect_status 0 "${two_nodes[@]}" testring 2 2
expect_in stdout "^transport: +verbs"
expect_in stdout "^copy path: +RDMA read"

check "the plain C example receives checked data through /dev/mpi"
expect_status 0 devmpi exec --transport verbs "$receive" 4 4
expect_in stdout "16777216 bytes checked"

check "a killed peer fails the run"
testring --transport verbs 4 1000000 >killed 2>&1 &
first=$!
packets=/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts
eventually sh -c "[ \$(cat $packets) -gt $(($(cat $packets) + 5000)) ]"
kill -KILL "$(pgrep --parent $first)"
status=0
wait $first || status=$?
expect_equal $status 1
expect_in killed "lost"

# with_locked_kib STATUS KIB COMMAND...: root would otherwise pass any limit.
with_locked_kib() {
    expect_status "$1" prlimit --memlock=$(($2 << 10)) setpriv --bounding-set -ipc_lock "${@:3}"
}

check "too little locked memory is named, with the remedy"
with_locked_kib 1 64 testring --transport verbs 2 2
expect_in stderr "too little locked memory \(64 KiB\).*ulimit -l"
with_locked_kib 0 3072 testring --transport verbs 2 2
expect_in stdout "^copy path: +staged.*ulimit -l"

check "a wrong card, port or GID is named, with what there is"
expect_status 1 testring --transport verbs --card mlx5_0 2 2
expect_in stderr 'no card is named "mlx5_0": choose from rxe0'
expect_status 1 testring --transport verbs --card rxe0:2 2 2
expect_in stderr "no port 2"
expect_status 1 testring --transport verbs --gid-index 9 2 2
expect_in stderr "wrong GID.*GID 1 \(::ffff:192.0.2.1.*--gid-index"

check "long messages are striped over two cards"
ip link add dummy1 type dummy
ip address add 203.0.113.1/24 dev dummy1
ip link set dummy1 up
rdma link add rxe1 type rxe netdev dummy1
expect_status 0 testring --transport verbs 2 4
expect_in stdout "^transport: .*rails=rxe0:1,rxe1:1"
expect_in stdout "^copy path: +RDMA read, striped"
# Half of the 8 MiB, in packets of 1 KiB.
(($(cat "${packets/rxe0/rxe1}") >= 4096)) || fail "rxe1 carried too little"
rdma link delete rxe1

check "a card with no active port is an error, and no reason to use another network"
ip link set dummy0 down
expect_status 1 "${two_nodes[@]}" testring 2 2
expect_in stderr "no active port \(rxe0:1 is down\).*--transport tcp"
expect_status 0 "${two_nodes[@]}" testring --transport tcp 2 2

check "so is a node with no card, when verbs is asked for"
rdma link delete rxe0
expect_status 1 testring --transport verbs 2 2
expect_in stderr "no verbs card"
