#!/bin/bash
# sweep-rates.sh [RUNS [SEED [KIND...]]]: how often sweep names each kind of fault, and how often
# it blames a healthy cluster. Each run has 5 to 8 nodes and sweep's default options. The seed picks
# the nodes, directions, rates and periods; the kernel picks the packets that are dropped.
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/sweep-lib.sh
. "$root/tests/system/sweep-lib.sh"
need_packages nftables
build
isolate
add_cluster 8

runs=${1-10} seed=${2-1} kinds=("${@:3}")
((${#kinds[@]})) || kinds=(healthy congested loss slow flapping mtu two)
time_limit=600

# pick NAME CHOICE...: sets that variable to one of the choices.
pick() {
    local choices=("${@:2}")
    printf -v "$1" %s "${choices[RANDOM % ${#choices[@]}]}"
}

# Each of these breaks node $1, and adds the fault that must be named to $expected.
break_loss() {
    pick way sending receiving
    pick percent 1 1 3 10
    lose "$1" "$way" "$percent"
    expected+=("node node$1 \($way\): loss") what+=" loss:$1:$way:$percent%"
}

break_slow() {
    pick way sending receiving
    pick slow 100mbit 150mbit 200mbit 280mbit
    case $way in
    sending) throttle "$1" "$slow" ;;
    receiving) limit "$slow" qdisc add dev "data$1" root ;;
    esac
    expected+=("node node$1 \($way\): bandwidth") what+=" slow:$1:$way:$slow"
}

# Neither way of flapping shows in the node's own counters.
break_flapping() {
    local up=0.$((400 + RANDOM % 500)) down=0.$((300 + RANDOM % 300))
    pick way outage rate
    case $way in
    outage) flap "$up" "$down" "ip link set data$1 nomaster" "ip link set data$1 master data" ;;
    rate) flap "$up" "$down" "throttle $1 40mbit" "throttle $1 $rate" ;;
    esac
    expected+=("node node$1: flapping") what+=" flapping:$1:$way:$up+$down"
}

break_mtu() {
    pick way host switch
    case $way in
    host)
        ip -n "node$1" link set data mtu 1400
        expected+=("port data of node$1: MTU 1400")
        ;;
    switch)
        drop "$1" receiving ip length '>' 1400
        expected+=("node node$1: unreachable .*check the MTU")
        # Only to save time: each of the node's pairs waits this long.
        options=(--peer-timeout 3)
        ;;
    esac
    what+=" mtu:$1:$way"
}

break_two() {
    local first second
    pick pair "loss slow" "slow slow" "loss loss" "slow flapping" "loss flapping"
    read -r first second <<<"$pair"
    "break_$first" "$1"
    "break_$second" $((($1 + RANDOM % (nodes - 1)) % nodes + 1))
}

break_healthy() { :; }

# The odd nodes share one uplink, which is as fast as one port.
break_congested() {
    ip link add leaf up type bridge
    ip link add uplink up master leaf type veth peer downlink
    ip link set downlink up master data
    for number in 1 3 5 7; do
        ip link set data$number master leaf
    done
    limit $rate qdisc add dev uplink root
    limit $rate qdisc add dev downlink root
}

restore() {
    mend
    for number in {1..8}; do
        throttle "$number" $rate
        tc qdisc delete dev "data$number" root 2>/dev/null || true
        ip link set "data$number" master data
        ip -n "node$number" link set data mtu 1500
    done
    ip link delete uplink 2>/dev/null && ip link delete leaf || true
}

misses=0 total=0
for kind in "${kinds[@]}"; do
    named=0 exact=0
    for ((run = seed; run < seed + runs; run++)); do
        RANDOM=$(cksum <<<"$kind $run" | cut -d' ' -f1 | cut -c1-8)
        nodes=$((5 + RANDOM % 4)) expected=() options=() what="$nodes nodes" SECONDS=0
        "break_$kind" $((1 + RANDOM % nodes))
        timeout $time_limit devmpi run -n $nodes ./on-node \
            devmpi sweep --transport tcp "${options[@]}" >stdout 2>stderr </dev/null || true
        restore
        expect_in stdout '^verdict:'
        result=right
        (($(grep -c '^fault:' stdout) == ${#expected[@]})) || result="other faults"
        for fault in "${expected[@]}"; do
            grep -Eq "^fault: +$fault" stdout || result=missed
        done
        echo "$kind $run: $what: $result in $SECONDS s"
        [[ $result == missed ]] || ((++named))
        [[ $result == right ]] && ((++exact)) || grep -E '^(note|fault|trouble):' stdout
    done
    echo "== $kind: every fault named in $named of $runs runs, and nothing else blamed in $exact"
    ((misses += runs - exact, total += runs))
done
# A few runs cannot show a rate, so this leaves room for chance.
((misses * 10 <= total)) || fail "$misses of $total runs were wrong"
