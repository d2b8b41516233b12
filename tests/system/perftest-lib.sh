# shellcheck shell=bash disable=SC2154
# What the tests of the perftest family in the guest share.

host=192.0.2.1

# link_our_tools: makes ours/ib_send_bw and the rest. The names without a directory are stock's.
link_our_tools() {
    local name
    mkdir ours
    for name in ib_{send,write,read,atomic}_{bw,lat} dtest; do
        ln -s "$bin/devmpi" "ours/$name"
    done
}

# A stock server says that it waits just before it listens, and our client allows for that.
is_waiting() {
    grep -q "Waiting for client" server || grep -qi ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6
}

is_waiting_or_gone() {
    is_waiting || ! kill -0 "$1"
}

# serve COMMAND...: starts a server, and waits until it takes a client.
serve() {
    : >server
    timeout --kill-after 5 "$time_limit" stdbuf -oL "$@" >server 2>&1 </dev/null &
    eventually is_waiting_or_gone $!
    is_waiting || fail "the server ended: $(cat server)"
}

# served: waits for the server, which must pass.
served() {
    wait $! || fail "the server failed: $(cat server stdout stderr)"
}

# both COMMAND...: runs it as the server and as the client.
both() {
    serve "$@"
    expect_status 0 "$@" $host
    served
}

# persist COMMAND...: gives a step that involves the stock perftest five tries. On a loaded
# host it may stall, or fail to find the emulated processor's frequency.
persist() {
    local try
    for try in {1..5}; do
        if (
            trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
            time_limit=$((40 * try))
            "$@"
        ) 2>problem; then
            return
        fi
        check "try $try went wrong: $(sed 's/^FAILED: //' problem)"
    done
    fail "no try succeeded: $*"
}

# rows FILE: the size and the iterations of each row.
rows() {
    awk '/#bytes/ { is_table = 1 } is_table && $1 ~ /^[0-9]+$/ { print $1, $2 }' "$1"
}

# one_of_each SERVER CLIENT OPTION...: both pass, ours names its peer, and their rows agree.
one_of_each() {
    serve "$1" -F "${@:3}"
    expect_status 0 "$2" -F "${@:3}" $host
    served
    [[ $1 == ours/* ]] && ours=server || ours=stdout
    expect_in $ours "^ Peer +: stock perftest [0-9]"
    expect_equal "$(grep 'local address' server | cut -d' ' -f4-7)" \
        "$(grep 'remote address' stdout | cut -d' ' -f4-7)"
    [[ $(rows stdout) ]] || fail "the client has no row: $(cat stdout)"
    case "$*" in
    # These servers print no row.
    *read_lat* | *atomic_lat*) expect_equal "$(rows server)" "" ;;
    # Each end counts by its own clock.
    *" -D "*) expect_equal "$(rows server | cut -d' ' -f1)" "$(rows stdout | cut -d' ' -f1)" ;;
    *) expect_equal "$(rows server | tail -1)" "$(rows stdout | tail -1)" ;;
    esac
}

# with_stock TEST OPTION...: runs it with the stock perftest as the server, and then as the client.
with_stock() {
    check "$* with a stock server"
    persist one_of_each "$1" "ours/$1" "${@:2}"
    check "$* with a stock client"
    persist one_of_each "ours/$1" "$1" "${@:2}"
}
