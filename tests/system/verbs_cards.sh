#!/bin/bash
# The verbs transport on cards that Soft-RoCE cannot play, with the stand-in libibverbs.
. "$(dirname "$0")/lib.sh"

need_packages gcc iproute2 libibverbs-dev strace util-linux
build
card_tests=("$(build_test devmpi-verbs verbs)" --quiet --color never --test-threads 1)
conformance=("$(build_test devmpi-transports conformance)" --quiet --color never --skip mailbox::)
node=$root/tests/system/stand-in/run
eight=$(for card in {0..7}; do echo "mlx5_$card,numa=$((card / 4))"; done)
ring=(testring --transport verbs 2 2)
mapfile -t cpus < <(taskset --cpu-list --pid $$ | sed 's/.*: //' | tr , '\n' | while IFS=- read -r first last; do
    seq "$first" "${last:-$first}"
done)
((${#cpus[@]} >= 2)) || fail "two sockets need two CPUs"
taskset --cpu-list --pid "${cpus[0]},${cpus[1]}" $$ >/dev/null

# counted CARDS COMMAND...: runs it, and adds the first card's counters to its output.
counted() {
    # shellcheck disable=SC2016
    expect_status 0 "$node" "$1" sh -c '"$@" && cat "$STAND_IN/$0"' "${1%%[, ]*}" "${@:2}"
}

check "costs, credit, faults and remapped buffers, on InfiniBand"
"$node" mlx5_0 "${card_tests[@]}" costs:: counted:: faults:: remapping:: --skip on_soft_roce

check "the conformance suite, on eight ports"
DEVMPI_TRANSPORT=verbs "$node" "$eight" "${conformance[@]}"
check "striping"
"$node" "$eight" "${card_tests[@]}" striping::

check "steady traffic makes no system call, but one for each use of a cached buffer"
expect_status 0 "$node" mlx5_0 strace -f -o calls --trace '!clock_gettime' "${card_tests[@]}" steady_traffic
sed -n '/steady-from/,/steady-to/p' calls >steady
expect_in steady "steady-to"
# Only the thread that carries the traffic counts: the others may be late in starting to wait.
grep "^$(head -n 1 steady | cut -d' ' -f1) " steady | grep -Ev 'steady-|resumed' >carrier
expect_equal "$(grep -c UFFDIO_CONTINUE carrier)" 40
expect_equal "$(grep -v UFFDIO_CONTINUE carrier)" ""

check "no registration is kept without userfaultfd, or where a forked child would lack its pages"
uncached=("${card_tests[@]}" --ignored without_the_kernels_help)
expect_status 0 "$node" mlx5_0 strace -f -o calls --seccomp-bpf --trace userfaultfd \
    --inject userfaultfd:error=EPERM "${uncached[@]}"
expect_in stdout "1 passed"
STAND_IN_OLD_KERNEL=1 expect_status 0 "$node" mlx5_0 "${uncached[@]}"
expect_in stdout "1 passed"

check "with little locked memory a rank does without its large blocks, and names what it cannot do without"
limited() {
    expect_status "$1" "$node" mlx5_0 prlimit --memlock=$(($2 << 10)) setpriv --bounding-set -ipc_lock "${ring[@]}"
}
limited 0 2400
expect_in stdout "^copy path: +staged.*ulimit -l"
limited 1 64
expect_in stderr "too little locked memory \(64 KiB\)"

check "each rank takes the ports of its own socket"
for socket in 0 1; do
    expect_status 0 "$node" "$eight" taskset --cpu-list "${cpus[socket]}" "${ring[@]}"
    first=$((4 * socket))
    expect_in stdout "card=mlx5_$first .*rails=mlx5_$first:1,mlx5_.:1,mlx5_.:1,mlx5_$((first + 3)):1 "
    expect_in stdout "^copy path: +RDMA read, striped"
done

check "a rank that has a node to itself is pinned near its card"
# A network namespace is a node.
cat >two_nodes <<'END'
mount -t tmpfs run /run
for rank in 0 1; do ip netns add node$rank; done
ip link add first netns node0 type veth peer second netns node1
ip -n node0 address add 198.51.100.1/24 dev first && ip -n node0 link set first up
ip -n node1 address add 198.51.100.2/24 dev second && ip -n node1 link set second up
devmpi run --bind none -n 2 sh -c 'exec nsenter --net=/run/netns/node$PMI_RANK "$@"' rank "$@"
END
for socket in 0 1; do
    expect_status 0 "$node" mlx5_0,numa=$socket unshare --net sh -e two_nodes testring 2 2
    expect_in stdout "^pair: .* to cpu ${cpus[socket]}[,)].* to cpu ${cpus[socket]}[,)]"
    expect_in stdout "^transport: +verbs .*numa_node=$socket"
    expect_status 0 "$node" mlx5_0,numa=$socket unshare --net sh -e two_nodes devmpi write_bw -n 10 --json
    expect_equal "$(grep -Eo '"cpus?":\[?[0-9]+' stdout | tr -dc '0-9\n' | uniq)" "${cpus[socket]}"
done

check "a near port is passed over if it is slower, or on another network"
for near in rate=100 subnet=2 pkeys=0x8005 link=Ethernet; do
    expect_status 0 "$node" "mlx5_0,numa=1 mlx5_1,$near" taskset --cpu-list "${cpus[0]}" "${ring[@]}"
    expect_in stdout "card=mlx5_0 "
    expect_in stdout "^copy path: +RDMA read x"
done

check "ranks on two sockets meet, even if the sockets' ports look alike and do not reach each other"
# shellcheck disable=SC2016
apart=(devmpi run --bind none -n 2 sh -c 'cpu=$1; [ "$PMI_RANK" = 0 ] || cpu=$2; shift 2; exec taskset -c "$cpu" "$@"' rank)
for link in InfiniBand Ethernet; do
    for switch in 1 2; do
        expect_status 0 "$node" "mlx5_0,link=$link mlx5_1,link=$link,numa=1,switch=$switch" \
            "${apart[@]}" "${cpus[@]:0:2}" "${ring[@]}"
        # The report is that of rank 1.
        expect_in stdout "card=mlx5_$((2 - switch)) "
    done
done

check "cards that cannot serve are skipped, and if none can, each says why"
unable="cxgb4_0 efa_0 irdma0 mlx5_0,state=INIT mlx5_1,pkeys=0"
expect_status 0 "$node" "$unable mlx5_2,rate=25,numa=1" "${ring[@]}"
expect_in stdout "card=mlx5_2 "
expect_status 1 "$node" "$unable" "${ring[@]}"
for why in "cxgb4_0:1 is an iWARP port" "efa_0:1: cannot create a queue pair of type RC" \
    "irdma0:1 has no shared receive queues" "mlx5_0:1 waits for a subnet manager" \
    "mlx5_1:1 is in no partition" "--transport tcp"; do
    expect_in stderr "no port can serve.*$why"
done

check "the tools need no shared receive queue, and on a card that is named no RC"
expect_status 0 "$node" "$unable" devmpi send_bw --local --transport verbs -n 10
expect_in stdout "Device +: irdma0"
expect_status 0 "$node" "$unable" devmpi send_lat --local -d efa_0 -c UD -n 10

check "the partition is the first with full membership, or the one that is asked for"
partitions=mlx5_0,pkeys=0x7fff:0:0x8012:0x8013
counted $partitions "${ring[@]}"
expect_in stdout "^partition_key $((0x8012))$"
counted $partitions "${ring[@]}" --partition-key 0x13
expect_in stdout "^partition_key $((0x8013))$"
counted $partitions devmpi write_bw --local -d mlx5_0 -n 10 --pkey_index 3
expect_in stdout "^partition_key $((0x8013))$"
expect_status 1 "$node" $partitions "${ring[@]}" --partition-key 0x14
expect_in stderr "wrong --partition-key: mlx5_0:1 has 0x7fff, 0x8012, 0x8013"
expect_status 1 "$node" $partitions "${ring[@]}" --partition-key 0x7fff
expect_in stderr "partition keys 0x7fff and 0x7fff"

check "RoCE v2 has the port's traffic class, or 106, unless one is asked for"
while read -r expected card options; do
    # shellcheck disable=SC2086
    counted "$card" "${ring[@]}" $options
    expect_in stdout "^traffic_class $expected$"
    expect_in stdout "traffic_class=$expected( |$)"
done <<END
106 mlx5_0,link=Ethernet
160 mlx5_0,link=Ethernet,tclass=160
0 mlx5_0,link=Ethernet,tclass=160 --traffic-class 0
0 mlx5_0,link=Ethernet --gid-index 2
0 mlx5_0
32 mlx5_0 --traffic-class 32
END

check "a card that lowers the inline size is held to its word"
expect_status 0 "$node" hns_0 "${ring[@]}"
expect_status 0 "$node" hns_0 devmpi send_bw --local -d hns_0 -n 10 -s 100
expect_status 0 "$node" hns_0 devmpi send_lat --local -d hns_0 -n 10 -s 100
expect_in stdout "Max inline data +: 32\[B\]"
expect_status 1 "$node" hns_0 devmpi send_lat --local -d hns_0 -n 10 -I 64
expect_in stderr "cannot send 64 bytes inline: its most is 32"

check "writes have relaxed ordering, unless their buffer is polled"
counted mlx5_0 devmpi write_bw --local -d mlx5_0 -n 10
expect_in stdout "^strict_writes 0$"
expect_in stdout "^relaxed_writes [1-9]"
counted mlx5_0 devmpi write_lat --local -d mlx5_0 -n 10
expect_in stdout "^relaxed_writes 0$"
expect_in stdout "^strict_writes [1-9]"
