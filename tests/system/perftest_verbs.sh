#!/bin/bash
# Our perftest family and dtest on a verbs card, beside Debian's perftest on the same card.
# Inside the guest, the argument `quick` runs only a few cases with a stock peer.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/perftest-lib.sh
. "$root/tests/system/perftest-lib.sh"

if (($# == 0)); then
    need_packages perftest
    build
    GUEST_SECONDS=1500 "$root/tests/system/guest" \
        "CARGO_TARGET_DIR=${CARGO_TARGET_DIR@Q} ${test_script@Q} in-guest"
    exit
fi

link_our_tools

with_stock ib_write_bw -n 20 -s 4096 -b -q 2
with_stock ib_send_lat -n 20 -c UD -R
with_stock ib_atomic_lat -n 20 -z
[[ $1 != quick ]] || exit 0

# parse FILE COLUMN: the one parser. The size, the iterations and that column of the last row.
parse() {
    awk -v column="$2" '/#bytes/ { getline; row = $1 " " $2 " " $column; getline; rule = $0 }
        END { if (rule !~ /^-+$/ || length(rule) != 87) exit 1; print row }' "$1" ||
        fail "cannot parse: $(cat "$1")"
}

# measure FIGURES COLUMN COMMAND...: adds the client's row to a file, and the server's to another.
measure() {
    local figures=$1 column=$2
    shift 2
    both "$@"
    # The stock server of read_lat prints no row.
    [[ $1 == ib_read_lat ]] || parse server "$column" >>figures-server
    parse stdout "$column" >>"$figures"
}

# agree TEST COLUMN BEST OPTION...: runs the two in turn until their best figures agree. The
# guest's speed swings several times over, so this catches a wrong unit or count, and no finer
# fault. Those are for tools/perftest/tests/trials.rs, on a link whose delay and rate are set.
agree() {
    local test=$1 column=$2 best=$3 whose
    shift 3
    check "$test agrees with the stock one"
    rm -f figures-*
    for _ in {1..10}; do
        persist measure figures-stock "$column" "$test" -F "$@"
        measure figures-ours "$column" "ours/$test" -F "$@"
        expect_equal "$(cut -d' ' -f1,2 figures-* | sort -u | wc -l)" 1
        for whose in stock ours; do
            cut -d' ' -f3 "figures-$whose" | sort -g | "$best" -1
        done | xargs | awk '{ print "-- stock " $1 ", ours " $2 }
            !($1 > 0 && $2 > $1 / 4 && $2 < $1 * 4) { exit 1 }' && return
    done
    fail "$test disagrees"
}

while read -r test; do
    check "$test"
    # shellcheck disable=SC2086
    both ours/$test -n 20
    expect_in stdout "Transport type : IB"
    expect_in stdout "emulated"
done <<END
ib_send_bw --check -b -q 2 -l 4 -I 64 -s 64 -d rxe0 -i 1 -x 1
ib_send_bw --check -c UC -e -s 4096 --reversed
ib_send_bw --check -c UD -a -m 512
ib_send_bw --check -g -q 2
ib_send_lat --check -c UD -R
ib_write_bw --check -b -r 4 --tclass 32 -u 16
ib_write_bw -c UC -s 2048
ib_write_lat -c UC
ib_write_lat --check -e -s 5000
ib_read_bw --check -b -o 2
ib_read_lat --check -e -z
ib_atomic_bw -A CMP_AND_SWAP -b -q 2 -R
ib_atomic_lat
END

check "dtest"
serve ours/dtest -s
expect_status 0 ours/dtest -h $host -P ofa-v2-rxe0-1u -D -a -b 4096 -B 10
wait $!
expect_status 0 ours/dtest --local -P rxe0 -b 16K -B 20 --check

for verb in send write read; do
    agree "ib_${verb}_bw" 4 tail -s 8192 -n 400
    agree "ib_${verb}_lat" 5 head -n 500
done
