#!/bin/bash
# Static programs with libdevmpi in them: on i686, and on 32-bit big-endian PowerPC under qemu-user.
. "$(dirname "$0")/lib.sh"
need_packages qemu-user gcc-i686-linux-gnu libc6-dev-i386-cross gcc-powerpc-linux-gnu libc6-dev-powerpc-cross
build
need_std_source
export CARGO_TERM_QUIET=true CARGO_TARGET_DIR=$CARGO_TARGET_DIR/static

# The programs read the clock in their own byte order, which on PowerPC is Plan 9's.
declare -A starters=([i686]="env DEVMPI_BINTIME=host" [powerpc]=qemu-ppc)
# The original is not ours to ship. Whoever has a copy beside the project gets it tested.
original=${ORIGINAL_TESTRING:-$root/../shared/original-testring.c}

for processor in i686 powerpc; do
    compile=("$root/tools/static-build" "$processor-unknown-linux-gnu" cc -O2)
    read -ra start <<<"${starters[$processor]}"
    before=$(date +%s%N)

    check "$processor: the contract"
    "${compile[@]}" "$root/dev-mpi/contract/contract.c" -o contract
    expect_status 0 "${start[@]/DEVMPI_BINTIME=host/DEVMPI_BINTIME=big}" ./contract

    check "$processor: a Plan 9 program prints true totals and times, alone and fed by a partner"
    "${compile[@]}" -Wall -Werror "$root/dev-mpi/examples/plan9.c" -o plan9
    expect_status 0 "${start[@]}" ./plan9
    expect_in stdout '^g: 4 slots of 0x100000, 33554432 bytes from [0-9a-f]+ for [0-9]+ ns$'
    expect_true_time "$before" "$(cut -d' ' -f9 stdout)" "$(cut -d' ' -f11 stdout)"
    DEVMPI_FEED=1 expect_status 0 devmpi run -n 2 "${start[@]}" ./plan9
    expect_equal "$(grep -c ' 33554432 bytes ' stdout)" 2

    if [[ ! -e $original ]]; then
        check "skipped: the original testring.c, since ORIGINAL_TESTRING names no copy"
        continue
    fi
    check "$processor: the original testring.c"
    "${compile[@]}" "$original" -o original
    expect_status 0 "${start[@]}" ./original 4 16
    expect_in stdout '^nring 4 niter 16 67108864 bytes in [0-9]+ nanoseconds$'
    expect_true_time "$before" "$(awk '/^Start/ { print $2 }' stdout)" "$(awk '/^nring/ { print $8 }' stdout)"
    # It checks no write, so the library would have told of a failure here.
    expect_equal "$(cat stderr)" ""
done
