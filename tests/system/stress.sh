#!/bin/bash
# Random kills, and long runs of checked messages and collectives. With no arguments, a short version of each.
#
#     stress.sh kills shm|tcp|verbs COUNT SEED
#     stress.sh messages shm|tcp COUNT SEED
#     stress.sh collectives shm|tcp COUNT SEED
. "$(dirname "$0")/lib.sh"
(($# == 0 || $# == 4)) || { echo "usage: stress.sh [kills|messages|collectives TRANSPORT COUNT SEED]" >&2; exit 2; }

# Two ranks, each of which checks half of the messages.
messages() {
    check "$2 messages on $1, seed $3"
    DEVMPI_TRANSPORT=$1 devmpi run -n 2 stress messages --flat --count $(($2 / 2)) --seed "$3"
}

# COUNT rounds of MPI's collectives at each number of ranks, and a killed rank for every 200 rounds.
collectives() {
    local ranks seed
    devmpi cc -O2 -Wall -Werror "$root/libmpi/tests/c/soak.c" -o soak
    time_limit=$((120 + $2))
    for ranks in 2 3 5 9 19; do
        local run=(env DEVMPI_TRANSPORT="$1" devmpi run --bind none -n "$ranks" ./soak)
        check "$2 rounds of collectives among $ranks ranks on $1, seed $3"
        expect_status 0 "${run[@]}" "$2" "$3"
        for ((seed = $3 * 1000000; seed < $3 * 1000000 + $2 / 200; seed++)); do
            expect_status 0 "${run[@]}" 50 $seed kill
            expect_equal "$(grep -c failed stdout)" $((ranks - 1))
        done
    done
}

# One client of `devmpi serve`. A server that outlives it must be back where it began, and serve
# the next. One that is killed leaves a dead mount, which the next server must clear.
served() {
    local directory=$1 server idle
    shift
    has_gone() { ! kill -0 "$server" 2>/dev/null; }
    is_serving() { [[ -e $directory/mpi ]] || has_gone; }
    holdings() { ls "/proc/$server/"{fd,task} 2>/dev/null | wc -l; }
    is_idle() { (($(holdings) <= idle)) || has_gone; }
    probe() { testring --device "$directory/mpi" --check --size 1K 1 1 >/dev/null; }
    # If one of these waits never ends, the run hangs.
    start() {
        devmpi serve "$directory" &
        server=$!
        until is_serving; do sleep 0.002; done
        idle=$(holdings)
    }
    start
    testring --device "$directory/mpi" "$@"
    until is_idle; do sleep 0.002; done
    # The kill may hit one of these two. If both fail, it must have hit the server.
    probe || probe || until has_gone; do sleep 0.002; done
    until kill "$server" 2>/dev/null; wait "$server"; do
        (($? == 128 + 9)) || echo "the server ended by itself"
        start
    done
}

memory() {
    if ((SEED % 2)); then echo device; else echo malloc; fi
}

kills() {
    local transport=$1 left=$2 seed=$3 scenario
    # The emulated card moves a few megabytes a second.
    local count=2000 size=1M
    [[ $transport != verbs ]] || count=400 size=32K
    local traffic="stress messages --depth 16 --count $count --seed \$SEED"
    local ring="--check --buffers \$(memory) --size $size 4 16"
    # Ranks (or none), the sign that start-up is over, the sign of closing, and the command.
    local scenarios=(
        "2;begins;checked;exec $traffic"
        "2;begins;checked;exec devmpi exec $traffic"
        "3;begins;checked;exec $traffic"
        ";Proceeding;bandwidth;served mount $ring"
        "2;Proceeding;bandwidth;exec testring $ring"
        ";Proceeding;bandwidth;exec devmpi exec testring $ring"
        ";Proceeding;bandwidth;exec testring $ring"
        "2;Proceeding;bandwidth;exec devmpi exec --feed --size $size testring $ring"
        ";begins;checked;exec devmpi run -n 2 $traffic"
        "2;DATA CHECK;Total;exec devmpi dtest -D -b $size -B 16"
    )
    mkdir -p mount
    export -f memory served
    for scenario in "${!scenarios[@]}"; do
        local share=$((left / (${#scenarios[@]} - scenario))) ranks begun ended command
        IFS=';' read -r ranks begun ended command <<<"${scenarios[scenario]}"
        check "$transport, ${ranks:-no} ranks: ${command#exec }"
        DEVMPI_TRANSPORT=$transport stress kills --count $share --seed $((seed * 1000000 + scenario * 10000)) \
            ${ranks:+--ranks $ranks} --begun "$begun" --ended "$ended" "$command"
        left=$((left - share))
    done
}

build
if [[ ${2-} == verbs ]]; then
    GUEST_SECONDS=$((300 + 30 * $3)) "$root/tests/system/guest" \
        "set -e; cd /dev/shm; $(declare -f check memory served kills); ${*@Q}"
    exit
fi
isolate
mount -t tmpfs shm /dev/shm
mkdir tmp
export TMPDIR=$PWD/tmp
if (($#)); then
    "$@"
else
    messages shm 2000000 1
    messages tcp 200000 1
    collectives shm 1000 1
    kills shm 50 1
    kills tcp 50 1
fi
