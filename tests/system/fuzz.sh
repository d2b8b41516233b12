#!/bin/bash
# Coverage-guided fuzzing of every parser. With no arguments, a short run of each.
#
#     fuzz.sh [SECONDS SEED [TARGET...]]
#
# A run with arguments goes on from the inputs that earlier ones kept, in target/fuzz/TARGET/corpus.
. "$(dirname "$0")/lib.sh"
seconds=${1:-3} seed=${2:-1} targets=("${@:3}")
kept=$CARGO_TARGET_DIR/fuzz
need_packages g++ libfabric1
build

if [[ ! ${SYSTEM_TEST_ISOLATED-} ]]; then
    # What cargo-fuzz would pass, without a sanitizer. asan.sh adds that through RUSTFLAGS.
    flags=(-Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
    cp "$root/Cargo.lock" "$root/tests/fuzz"
    RUSTFLAGS="${RUSTFLAGS-} -Cpasses=sancov-module ${flags[*]}" cargo build --quiet --features link --target host-tuple \
        --manifest-path "$root/tests/fuzz/Cargo.toml" --target-dir "$kept"
fi
isolate
export FI_PROVIDER=tcp
fuzz=$(echo "$kept"/*/debug/fuzz)
((${#targets[@]})) || mapfile -t targets < <("$fuzz" 2>/dev/null)
(($#)) || kept=$scratch
# Closed sockets would soon take every port.
echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets

results_seeds() {
    cp "$root"/tools/devmpi/tests/samples/* corpus
    testring --json --size 1K 1 2 >corpus/testring
    devmpi send_lat --local -n 9 --json >corpus/send_lat
    devmpi sweep --transport torus --torus 2 --json >corpus/sweep
    { cat corpus/sweep; printf '\0'; devmpi sweep --torus 2 --fault slow-link=0-1:4 --json || true; } >corpus/nights
}

for target in "${targets[@]}"; do
    mkdir -p "$kept/$target/corpus"
    cd "$kept/$target"
    rm -f finding panic
    [[ $target != results ]] || results_seeds
    if ! FUZZ_TARGET=$target "$fuzz" -timeout=20 -rss_limit_mb=1024 -seed="$seed" -max_total_time="$seconds" \
        -max_len=8192 -len_control=10 -close_fd_mask=3 -exact_artifact_path=finding corpus >log 2>&1; then
        fail "$target, in $PWD: $(tail log; head -60 panic 2>/dev/null)"
    fi
    ! grep -q " $PWD/mount " /proc/mounts || umount --lazy mount
    awk -v target="$target" '/DONE/ { print target ":", substr($1, 2), "inputs,", $4, "edges" }' log
done
