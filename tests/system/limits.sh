#!/bin/bash
# Input past each limit in docs/limits.md is refused, quickly and in little memory.
. "$(dirname "$0")/lib.sh"
need_packages gcc jq time util-linux
build
if [[ ! ${SYSTEM_TEST_ISOLATED-} ]]; then
    driver=$(build_test dev-mpi driver) credit=$(build_test dev-mpi credit) tcp=$(build_test devmpi-tcp tcp)
    shm=$(build_test devmpi-shm many)
    export driver credit tcp shm
fi
isolate

time_limit=10
most_mib=64

# row WHAT: the next lines test the table's row that begins so.
row() {
    check "$1"
    echo "$1" >>rows
}

# refused STATUS WORDS COMMAND...: it ends with that status and says those words, within
# $time_limit seconds and $most_mib of resident memory in any one process.
refused() {
    local status=$1 words=$2
    shift 2
    # The limit on data only spares the machine when a test fails.
    expect_status "$status" prlimit --data=$((most_mib * 4 + 1024 << 20)) time -qf %M -o resident "$@"
    cat stdout stderr >said
    expect_in said "$words"
    (($(<resident) <= most_mib << 10)) || fail "$(<resident) KiB were resident in: $*"
}

# ctl_refuses LINES WORDS
ctl_refuses() {
    refused 1 "$2" devmpi exec bash -c "printf '$1' >/dev/devmpi/ctl"
}

# passes PROGRAM TEST: a Rust test goes past the limit.
passes() {
    refused 0 ' 1 passed' "$@"
}

row "Slots in a ring"
refused 1 'a ring has 1 to 1048576' devmpi exec bash -c 'printf "r\0\0\0\10\0\0\0\1\0\20\0" >/dev/mpi'
refused 2 'the limit is 1048576' testring 1048577 1

row 'Opens of a mounted `mpi`'
cat >opens <<'END'
# Holds 64 opens as each user from 1 to $1, and then one more as user $2, with $3 of memory each.
rm -f serving
devmpi serve --allow-other --user-memory "${3:-1024G}" --size 1M mount >serving &
until [[ -s serving ]]; do sleep 0.01; done
as() { setpriv --reuid "$1" bash -c "echo size 20K >mount/ctl; echo bodies 1 >mount/ctl; $2"; }
for user in $(seq "$1"); do
    read -r < <(as "$user" 'for _ in {1..64}; do exec {fd}<>mount/mpi || exit; done; echo; exec sleep 60') || exit 9
done
as "$2" ': <>mount/mpi'
status=$?
kill %1
wait %1
exit $status
END
most_mib=256 refused 1 'Too many open files' bash opens 1 1
time_limit=60 most_mib=3072 refused 1 'Too many open files' bash opens 16 17

row "A user's open files of any kind on a mount"
refused 1 'Too many open files' devmpi exec bash -c \
    'ulimit -n 2000; for _ in {0..1024}; do exec {file}</dev/devmpi/status || exit; done'
row 'The [memory](mounted.md#limits) of `devmpi serve`'
refused 1 'Cannot allocate memory' bash opens 0 1 15M

row 'The feed in `ctl`'
ctl_refuses 'size 257M' 'to 268435456'
ctl_refuses 'bodies 2049K' 'to 2097152'
ctl_refuses 'bodies 2049' 'at most 2147483648'
row '`window` in `ctl`'
ctl_refuses 'window 65G' 'to 68719476736'

row "Sends to oneself that wait for their receives"
passes "$driver" a_wait_that_only_this_rank_could_end_does_not_hang
row "One peer's unreceived messages"
passes "$credit" a_peer_that_ignores_its_credit_is_lost
row "A waiting rank's unreceived messages"
devmpi cc -w "$root/libmpi/tests/c/failures.c" -o failures
most_mib=1500 refused 0 "rank 1 of 3" devmpi run -n 3 ./failures limit
row "One peer's unfinished offers, on \`tcp\`"
most_mib=256 passes "$tcp" a_flood_of_offers_is_cut_off

row "An MPI tag"
devmpi cc -x c - -o tag <<'END'
#include <mpi.h>
int main(void) { return MPI_Init(0, 0) || MPI_Send(0, 0, MPI_INT, 0, 1 << 30, MPI_COMM_WORLD); }
END
refused 4 'tag' ./tag

row 'Ranks of `devmpi run`'
refused 2 '1024' devmpi run -n 1025 true
refused 1 'ulimit -n' prlimit --nofile=100 devmpi run -n 37 true
row 'A job of `devmpi run --join`'
refused 2 'at most 4096 nodes' devmpi run --nodes 4097 --join 127.0.0.1:7000 -n 1 true
row "A rank's peers on its node"
passes "$shm" a_peer_past_the_limit_is_lost_with_the_reason
row 'The store of `devmpi run`'
put='put() { echo "cmd=put key=$1 value=$2" >&$PMI_FD; read -r answer <&$PMI_FD; [[ $answer == *rc=0 ]]; }'
refused 0 '^1024 .*too_long' devmpi run -n 1 bash -c "$put"'
    for ((len = 1020; ; len++)); do put $len $(printf %0${len}d) || break; done; echo $len $answer'
time_limit=60 refused 0 '^65537 .*full' devmpi run -n 1 bash -c "$put"'
    for ((key = 1; ; key++)); do put $key 0 || break; done; echo $key $answer'
row "A PMI request"
refused 0 '^closed' devmpi run -n 1 bash -c 'trap "" PIPE; printf "cmd=get_maxes %04082d\n" >&$PMI_FD 2>&-
    read -r <&$PMI_FD 2>&- || echo closed'

row "Network options"
refused 2 '255' testring --gid-index 256
refused 2 '255' testring --traffic-class 256
refused 2 '15' testring --service-level 16
refused 2 '2 to 86400' testring --peer-timeout 1
refused 2 '2 to 86400' testring --peer-timeout 86401
row "A duration"
refused 2 'a year' testring --duration 31536001
refused 2 'year' devmpi write_bw --local -D 31536001
row '`--repeat`'
refused 2 '1000' testring --repeat 1001

row 'A `testring` message'
refused 2 '1 byte to 1024G' testring --size 0
refused 2 '1 byte to 1024G' testring --size 1025G
refused 2 'multiple of 1K' testring --size 4294967297
row 'A `testring` run'
refused 2 '2\^63' testring --size 1M 1 $(((1 << 43) + 1))
refused 2 '100000' testring --duration 100001 --interval 1
row "\`testring\`'s buffers"
refused 2 'MiB is available' testring --size 1024G 1024 1

row "A perftest message"
refused 1 'at most 1073741824' devmpi write_bw --local -s 1073741825
row "Perftest queue pairs"
refused 2 '1024' devmpi write_bw --local -q 1025
refused 1 'at most 32767' devmpi write_bw --local -n 99999 -t 32768
row "What a client makes a perftest server allocate"
refused 1 'allows 1073741824' bash -c \
    'devmpi write_bw --bind 127.0.0.1 & devmpi write_bw --transport tcp -s 1G -q 2 127.0.0.1 || wait $!'

row "A sweep"
refused 2 'at most 4096 ranks' devmpi run -n 1 env PMI_SIZE=4097 devmpi sweep
model=(devmpi sweep --transport torus --torus)
refused 2 'at most 131072 nodes' "${model[@]}" 131073
refused 2 '64M|67108864' "${model[@]}" 2 --size 67108865
row "A sweep's files"
truncate --size $(((512 << 20) + 1)) huge
refused 2 '16 MiB' "${model[@]}" 2 --groups huge
refused 2 '512 MiB' "${model[@]}" 2 --baseline huge

row "The torus"
refused 2 'five|5' testring --transport torus --torus 2x2x2x2x2x2
refused 2 '1048576' testring --transport torus --torus 1024x1026
refused 2 'MiB' testring --transport torus --torus 1024x1024 --pairing random --size 1G

row 'The files of one `compare` or `report`'
"${model[@]}" 2 --json | jq -c . >sweep
refused 2 '512 MiB' devmpi compare sweep huge
most_mib=600 refused 2 '512 MiB' devmpi compare sweep /dev/zero
jq -c 'limit(10000; repeat(.))' sweep >launches
most_mib=128 refused 2 '10000 runs' devmpi compare sweep launches
jq -c '.points = [limit(199999; .points[0] | repeat(.))]' sweep >points
most_mib=256 refused 2 '200000 points' devmpi compare sweep points
row "A report"
refused 2 'at most 64 files' devmpi report $(printf 'sweep %.0s' {1..65})

check "every row of the table was tried"
awk -F ' [|] ' '/^## Trust/ { exit } past { sub(/^[|] /, ""); if (NF > 1) print $1 } /^[|]-/ { past = 1 }' \
    "$root/docs/limits.md" | diff - rows
