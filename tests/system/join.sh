#!/bin/bash
# devmpi run --join between nodes, which are network namespaces; and the loss of their links.
. "$(dirname "$0")/lib.sh"
need_packages gcc procps
build
isolate
nodes=(node1 node2 node3 node10)
add_nodes "${nodes[@]}"
head -c 18 /dev/urandom | base64 >key
export DEVMPI_TRANSPORT=tcp

# start NODE ARGUMENT...: starts its devmpi run, which leaves NODE.out and then NODE.status.
start() {
    local status=0 arguments=(--nodes 4 --join node2:7000 --key-file key "${@:2}")
    rm -f "$1".{out,status}
    {
        ./remote -x "$1" exec devmpi run "${arguments[@]@Q}" >"$1.out" 2>&1 </dev/null || status=$?
        echo $status >"$1.status"
    } &
}

# start_all ARGUMENT...: the host starts last.
start_all() {
    for node in node10 node3 node1 node2; do
        start $node "$@"
    done
}

# expect_ends STATUS PATTERN NODE...: each ends with that status, and says that unless it is empty.
expect_ends() {
    for node in "${@:3}"; do
        eventually test -s "$node.status"
        [[ $(<"$node.status") == "$1" ]] || fail "$node ended with $(cat "$node".{status,out})"
        [[ ! $2 ]] || expect_in "$node.out" "$2"
    done
}

bytes_on_link() {
    echo $(($(ip netns exec node3 sh -c 'cat /sys/class/net/eth1/statistics/[rt]x_bytes' | paste -sd+)))
}

check "checked data crosses the links of nodes that were started one by one"
before=$(bytes_on_link)
start_all -n 1 testring --interface eth1 --check 4 8
expect_ends 0 "" "${nodes[@]}"
expect_in node1.out 'rank 0 on node1 .* rank 2 on node3'
expect_in node1.out 'rank 1 on node2 .* rank 3 on node10'
(($(bytes_on_link) - before >= 32 << 20)) || fail "the link did not carry the data"

check "an MPI program runs, and its abort gives every node its status"
devmpi cc -o sum "$root/tests/system/launchers.c"
start_all -n 2 env -u DEVMPI_TRANSPORT ./sum
expect_ends 0 "" "${nodes[@]}"
expect_equal "$(cat node1.out)" "8 ranks, 2 on this node, sum 28"
start_all -n 2 ./sum 9
expect_ends 9 'on node10: rank 7 aborted the job with status 9' "${nodes[@]}"

check "a sweep gets the results of a rank that cannot reach rank 0"
ip -n node3 route add unreachable 10.0.0.1
ip -n node3 route add unreachable 10.0.1.1
start_all -n 1 devmpi sweep --interface eth1 --duration 0.01 --retests 0 --peer-timeout 3
expect_ends 1 "" "${nodes[@]}"
expect_in node1.out '^coverage: +6 of 6 pairs'
expect_in node1.out '^fault: .*node1 <-> node3.*unreachable'
ip -n node3 route flush type unreachable

check "a host whose own name stands for a loopback address is reached all the same"
sed 's/^10.0.0.2 /127.0.1.1 /' hosts >debian-hosts
for node in node1 node3 node10; do
    start $node -n 1 true
done
expect_status 0 unshare --mount sh -c 'mount --bind debian-hosts /etc/hosts &&
    ./remote -x node2 devmpi run --nodes 4 --join node2:7000 --key-file key -n 1 true'
expect_ends 0 "" node1 node3 node10

check "after the deadline, each node says how many are missing"
start node2 -n 1 true
start node1 --join-timeout 5 -n 1 true
expect_ends 1 '2 of 4 nodes are missing; these have joined: node1, node2$' node1 node2
start node1 --join-timeout 0.5 -n 1 true
expect_ends 1 '3 of 4 nodes may be missing: cannot join at node2 port 7000: Connection refused' node1

# cut_off NUMBER: takes that node's link down in the middle of a job.
cut_off() {
    DEVMPI_PEER_TIMEOUT=3 start_all -n 1 sh -c 'echo running; exec sleep 1000'
    for node in "${nodes[@]}"; do
        eventually grep -q running "$node.out"
    done
    expect_equal "$(ip netns exec node2 ss -Hltn)" ""
    ip link set "port0-$1" down
}

check "a node whose link goes down ends all, and itself"
cut_off 3
expect_ends 1 'lost the node node3: .*timed out' node1 node2 node10
expect_ends 1 'lost the node that serves the job' node3
ip link set port0-3 up

check "so does the host"
cut_off 2
expect_ends 1 'lost the node that serves the job' node1 node3 node10
expect_ends 1 'lost the node node' node2
expect_equal "$(pgrep -c sleep)" 0
