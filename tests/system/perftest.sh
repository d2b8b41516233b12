#!/bin/bash
# The measuring tools between two hosts, which are network namespaces, and under mpiexec.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
need_packages mpich jq libxml2-utils
build
isolate

mount -t tmpfs run /run
ip netns add far
ip link add near0 type veth peer name far0 netns far
ip address add 192.0.2.1/24 dev near0
ip link set near0 up
ip -n far address add 192.0.2.2/24 dev far0
ip -n far link set far0 up
ip -n far link set lo up
# What the bucket has saved up passes at once and adds to the peak, so it holds little of a message.
tc qdisc add dev near0 root tbf rate 200mbit burst 4k latency 50ms

# serve WORDS...: starts a server on the far host.
serve() {
    timeout 60 ip netns exec far devmpi "$@" >server.out 2>&1 &
}

for test in send_bw write_bw "send_bw -c UC" "write_bw -c UC" "read_bw --reversed"; do
    check "$test finds a throttled link's rate, though the socket's buffer hides it"
    serve "${test%% *}"
    # shellcheck disable=SC2086
    expect_status 0 devmpi $test 192.0.2.2 --transport tcp -s 64K -n 50 --json
    wait $!
    # Only the upper bound is tight: a loaded host or a retransmission makes it slower.
    jq -e '[.points[0].metrics[] | select(.name | startswith("bandwidth")).value] |
        length == 2 and min > 1e6 and max < 26e6' stdout ||
        fail "not the link's 25 MB/s: $(cat stdout)"
    expect_equal "$(jq -c '[.transport.name, .notes]' stdout)" '["tcp",null]'
done
tc qdisc delete dev near0 root

check "with no card both ends fail, and shm does not join two hosts"
serve dtest -s
DEVMPI_CARD=absent expect_status 1 devmpi dtest -h 192.0.2.2
expect_in stderr "--transport tcp"
wait $! && fail "the server passed"
serve send_lat
expect_status 1 devmpi send_lat 192.0.2.2 --transport shm
expect_in stderr "different nodes"
wait $! && fail "the server passed"

check "two ranks on two hosts, and files that other programs can read"
expect_status 0 mpiexec.mpich -n 1 devmpi netpipe -quick -end 64 -check -plot netpipe.svg \
    : -n 1 ip netns exec far devmpi netpipe
expect_in stdout "^Transport: tcp"
xmllint --noout netpipe.svg
expect_status 0 mpiexec.mpich -n 2 devmpi write_lat -a -n 5 --out_json
expect_equal "$(jq -c '[(.results | length), .test_info.Transport_type]' perftest_out.json)" '[23,"shm"]'

check "a cut link ends both ends"
serve write_lat --peer-timeout 2
(eventually grep -q '#bytes' server.out && ip link set near0 down) &
expect_status 1 devmpi write_lat 192.0.2.2 --transport tcp -D 600 --peer-timeout 2
expect_in stderr "lost the"
wait
expect_in server.out "lost the"
