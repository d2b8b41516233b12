# shellcheck shell=bash
# A cluster of network namespaces with one switch, and the faults that a sweep must find in it.
# Node N has the interface "data" at 10.0.1.N, whose other end is the switch's port "dataN".

rate=400mbit

# limit RATE TC-WORDS...: gives the queue that the words name that rate.
limit() {
    tc "${@:2}" tbf rate "$1" burst 128k latency 200ms
}

# throttle NUMBER RATE: sets the rate at which that node sends.
throttle() {
    limit "$2" -n "node$1" qdisc replace dev data root
}

# add_cluster NODES: makes the nodes, inside `isolate`, and ./on-node, which moves a rank to its own.
# Each port is held to a rate that a few shared cores keep up with, which makes it steady.
add_cluster() {
    local number
    mount -t tmpfs none /run
    ip link add data up type bridge
    for number in $(seq "$1"); do
        ip netns add "node$number"
        ip -n "node$number" link set lo up
        ip link add "data$number" up master data type veth peer data netns "node$number"
        ip -n "node$number" address add "10.0.1.$number/24" dev data
        ip -n "node$number" link set data up
        throttle "$number" $rate
    done
    cat >on-node <<'EOF'
#!/bin/sh
node=node$((PMI_RANK + 1))
exec ip netns exec $node unshare --uts sh -c 'hostname $0 && exec "$@"' $node "$@"
EOF
    chmod +x on-node
}

# drop NUMBER sending|receiving [NFT-WORDS...]: the switch drops that node's packets that match.
# $switch names another switch than "data".
drop() {
    local port=iifname
    [[ $2 == receiving ]] && port=oifname
    nft "table bridge faults {
        chain forward { type filter hook forward priority 0; $port ${switch-data}$1 ether type ip ${*:3} drop; }
    }"
}

# lose NUMBER sending|receiving PERCENT
lose() {
    drop "$1" "$2" numgen random mod 100 '<' "$3"
}

# flap UP-SECONDS DOWN-SECONDS BREAK-COMMAND MEND-COMMAND: goes on in the background until `mend`.
flap() {
    touch flapping
    while [[ -e flapping ]]; do
        sleep "$1"
        eval "$3"
        sleep "$2"
        eval "$4"
    done &
    flapper=$!
}

# mend: ends all loss and flapping.
mend() {
    rm -f flapping
    [[ -z ${flapper-} ]] || wait "$flapper"
    flapper=
    nft flush ruleset
}
