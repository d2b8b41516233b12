#!/bin/bash
# sweep and doctor on two Soft-RoCE cards, in a guest.
. "$(dirname "$0")/lib.sh"
need_packages jq perftest
build

cat >in-guest <<'END'
set -e
ip link add dummy1 up type dummy
ip address add 198.51.100.1/24 dev dummy1
rdma link add rxe1 type rxe netdev dummy1
devmpi doctor
(ulimit -l 64 && ! setpriv --bounding-set -ipc_lock devmpi doctor)
devmpi run -n 3 devmpi sweep --transport verbs --json=$TMPDIR/record.json
jq -r '.sweep.rails[] | "counted \(.ports[0].name) \(.ports[0].counters | keys)"' $TMPDIR/record.json
jq -r '"measured \([.sweep.rails[].bandwidth[][] | select(. > 0)] | length)"' $TMPDIR/record.json
! devmpi run -n 2 devmpi sweep --card rxe1 --min-bw 1TB/s --retests 0 --json=$TMPDIR/slow.json
jq -r '.sweep.faults[0].evidence.commands | (.[0:2], .[2:4]) | map(.line | sub("-D 10"; "-n 20")) |
    "\(.[0]) >/dev/null & sleep 3; \(.[1] | sub(" [^ ]+$"; " 127.0.0.1")); wait $!"' $TMPDIR/slow.json | sh -ex
ip link set dummy1 down
devmpi doctor
devmpi run -n 2 devmpi sweep --card rxe1 || echo "status $?"
END
time_limit=300 expect_status 0 "$root/tests/system/guest" 'bash in-guest'

check "doctor opens each port, and says what is amiss"
expect_in stdout '^ok +cards +2 of 2 ports'
expect_in stdout '^ok +port +rxe0:1: emulated in software, MTU 1024'
expect_in stdout '^ok +data +rxe1:1 sent, wrote and read checked data'
expect_in stdout '^ok +GID +rxe1:1: [0-9] RoCE v2 IPv4, 198.51.100.1'
expect_in stdout '^fail +locked memory +64 KiB.*ulimit -l unlimited'
expect_in stdout '^warn +port +rxe1:1: it is down'

check "sweep measures every direction on both cards, and reads their counters"
expect_in stdout '^verdict: +pass: no fault in 3 pairs'
expect_in stdout '^note: +emulated'
expect_in stdout '^measured 12'
expect_in stdout '^counted rxe1:1 .*completer_retry_err'

check "a fault's commands run, ours and stock perftest's"
expect_in stdout '^  perftest: ib_write_bw .* -d rxe1 -i 1 -x [0-9]'
expect_equal "$(grep -cE '^ *65536 +20 ' stdout)" 2

check "a card that is down is a fault"
expect_in stdout '^fault: +cluster: no node can use verbs: .*rxe1:1 is down'
expect_in stdout '^status 1'
