#!/bin/bash
# Every test of the perftest family with a stock perftest at either end, and the options that need a card.
#
#     perftest_stock.sh [PATTERN]
#
# PATTERN chooses among the cases with a stock peer, and leaves out the rest. STOCK_PERFTEST names a
# directory that has another build of perftest than Debian's.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/perftest-lib.sh
. "$root/tests/system/perftest-lib.sh"

if [[ ${1-} != in-guest ]]; then
    need_packages perftest gcc libibverbs-dev
    build

    # on_a_card TEST OPTION...: runs it on the stand-in card, and adds the card's counters to the output.
    on_a_card() {
        # shellcheck disable=SC2016
        expect_status 0 "$root/tests/system/stand-in/run" mlx5_0 \
            sh -c '"$@" && cat "$STAND_IN/mlx5_0"' - devmpi "$@" --local -d mlx5_0 -n 10
    }
    check "the inline sizes are perftest's"
    for test in "0 write_bw" "220 write_lat" "236 send_lat" "188 send_lat -c UD"; do
        # shellcheck disable=SC2086
        on_a_card ${test#* }
        expect_in stdout "^ Max inline data : ${test%% *}\[B\]"
    done
    check "--disable_pcie_relaxed reaches the card"
    on_a_card write_bw --disable_pcie_relaxed
    expect_in stdout "^relaxed_writes 0$"
    expect_in stdout "^strict_writes [1-9]"

    inside=(env "CARGO_TARGET_DIR=$CARGO_TARGET_DIR" "$test_script" in-guest "${STOCK_PERFTEST-}" "${1-}")
    GUEST_SECONDS=2400 "$root/tests/system/guest" "${inside[*]@Q}"
    exit
fi
PATH=${2:+$2:}$PATH pattern=$3
link_our_tools

# A second port, for -O.
ip link add dummy1 up type dummy
ip address add 198.51.100.1/24 dev dummy1
rdma link add rxe1 type rxe netdev dummy1
ip address add 2001:db8::1/64 dev dummy0 nodad

cases() {
    local test
    for test in ib_{send,write,read}_bw; do
        echo "$test -n 20"
        echo "$test -n 5 -a"
        echo "$test -n 200 -s 64 -b -q 2"
        echo "$test -s 1024 -D 2"
        echo "$test -n 20 -s 4096 -R -b -q 2"
    done
    for test in ib_{send,write,read,atomic}_lat; do
        echo "$test"
        echo "$test -D 2"
        echo "$test -n 20 -R"
    done
    cat <<END
ib_send_bw -n 20 -s 4096 -e -z
ib_write_bw -n 20 -s 4096 -z
ib_read_bw -n 20 -s 4096 -e -z
ib_atomic_bw
ib_atomic_bw -n 200 -b -q 2 -A CMP_AND_SWAP
ib_atomic_bw -D 2 -R
ib_atomic_bw -n 20 -e -z
ib_send_lat -n 5 -a
ib_write_lat -n 5 -a
ib_read_lat -n 5 -a
ib_send_lat -n 20 -e -z
ib_write_lat -n 20 -z
ib_read_lat -n 20 -e -z
ib_atomic_lat -n 20 -e -z -A CMP_AND_SWAP
ib_read_bw -n 5 -a -b
ib_send_bw -n 20 -s 4096 -c UC -b -q 2
ib_write_bw -n 20 -s 4096 -c UC -z
ib_send_lat -n 20 -c UC
ib_write_lat -n 20 -c UC
ib_send_bw -n 20 -c UD -a -b
ib_send_bw -c UD -D 2 -q 2
ib_send_bw -n 20 -c UD -R -e
ib_send_bw -n 20 -c UD -R -b -q 2
ib_send_lat -n 20 -c UD -a
ib_send_lat -n 20 -c UD -R
ib_send_bw -s 1024 -D 2 -b
ib_send_bw -n 20 -s 64 -q 2 --use-srq --reversed
ib_write_bw -n 20 -s 64 -x 1 -l 4 --report_gbits --reversed
END
}

while read -r test; do
    # shellcheck disable=SC2086
    with_stock $test -d rxe0
done < <(cases | grep -E -- "$pattern")
[[ ! $pattern ]] || exit 0

differs() {
    serve "$1" -F -d rxe0 -n 20 -s 64 "${@:3}"
    # shellcheck disable=SC2086
    expect_status 1 ours/$1 -d rxe0 $2 $host
    cat stderr >complaint
}

check "options that differ from stock's fail our end"
persist differs ib_send_bw "-n 20 -s 64 -b" -b -q 2
expect_in complaint "same test and options"
persist differs ib_write_bw "-n 20 -s 1M"
expect_in complaint "same test and options"
persist differs ib_send_bw "-n 10 -s 64 --peer-timeout 5"
expect_in complaint "same test and options"

check "a minimum bandwidth needs the times that only the sender has"
persist differs ib_write_bw "-n 20 -s 64 -b --report-min-bw 5" -b
expect_in complaint "report-min-bw at an end that receives"

check "an end with a key takes no stock peer"
DEVMPI_KEY=open-sesame-seed serve ours/ib_read_lat -d rxe0
expect_status failure ib_read_lat -d rxe0 $host
DEVMPI_KEY=open-sesame-seed expect_status 0 ours/ib_read_lat -n 20 -z $host
served
expect_in server "cannot prove a key"

check "a server of ours follows a client that has -R, and the kernel then has their connections"
serve ours/ib_write_bw
ours/ib_write_bw -R -q 2 -s 64 --run_infinitely -D 0.2 $host >endless 2>&1 &
client=$!
eventually grep -q "#bytes" endless
# Each end has one for its control channel, and one for each queue pair.
expect_equal "$(rdma resource show cm_id | grep -c 'state CONNECT')" 6
check "and its death fails the other end"
kill -KILL $client
wait
expect_in server "lost the client"

while read -r test; do
    check "$test"
    # shellcheck disable=SC2086
    both ours/$test -n 20 -d rxe0
done <<END
ib_send_bw --check -R -a -c UD -b -q 2
ib_send_bw --check -R -g -q 2
ib_send_bw --check --use-srq -q 3 -r 12 -s 64 -b
ib_read_bw --check -R -m 512 -s 4096 --bind_source_ip $host
END
expect_in stdout "^ Mtu +: 512"

check "-O sends on two ports"
sent() { cat /sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts; }
before=$(sent)
both ours/ib_write_bw --check -O -d rxe0 -n 20 -s 1024
expect_in stdout "^ Second port +: rxe1:1"
(($(sent) >= before + 20)) || fail "the second port was not used"

check "--ipv6 takes an IPv6 GID"
both ours/ib_write_lat --ipv6 -d rxe0 -n 20
expect_in stdout "^ GID: 32:01:13:184:"

check "--use_hugepages takes reserved pages"
expect_status 1 ours/ib_write_bw --local -d rxe0 -n 20 --use_hugepages
expect_in stderr "vm.nr_hugepages"
echo 4 >/proc/sys/vm/nr_hugepages
expect_status 0 ours/ib_write_bw --local -d rxe0 -n 20 --use_hugepages --check -s 1024

check "--odp is refused by a card that lacks it"
expect_status 1 ours/ib_write_bw --local -d rxe0 -n 20 --odp
expect_in stderr "rxe0 has no on-demand paging"
