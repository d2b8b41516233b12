#!/bin/bash
# Static builds for other processors under qemu-user, alone and in jobs with this machine's.
# Arguments choose among powerpc, powerpc64 and aarch64. With powerpc64 comes its form without AltiVec.
. "$(dirname "$0")/lib.sh"

declare -A emulators=([powerpc]=qemu-ppc [powerpc64]=qemu-ppc64 [aarch64]=qemu-aarch64)
declare -A debian_names=([powerpc]=powerpc [powerpc64]=ppc64 [aarch64]=arm64)
(($#)) || set -- powerpc powerpc64 aarch64

packages=(qemu-user)
for processor; do
    packages+=("gcc-$processor-linux-gnu" "libc6-dev-${debian_names[$processor]}-cross")
done
need_packages "${packages[@]}"
build
need_std_source

# A sum that overflows only in 32 bits should stop a test, not wrap.
export CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS=true CARGO_TERM_QUIET=true
export CARGO_TARGET_DIR=$CARGO_TARGET_DIR/cross

expect_checked_run() {
    expect_in stdout "^nring 4 niter 8 33554432 bytes in [0-9]+ nanoseconds$"
    expect_in stdout "every byte of every round"
    expect_in stdout "^transport.* $1"
}

# mixed_job TRANSPORT FIRST SECOND: each command sends to the other, in messages short and long.
mixed_job() {
    local rank='commands=("$1" "$2"); exec ${commands[PMI_RANK]} "${@:3}"'
    local job=(devmpi run -n 2 bash -c "$rank" rank "$2" "$3" --transport "$1" --check)
    expect_status 0 "${job[@]}" 4 8
    expect_checked_run "$1"
    expect_status 0 "${job[@]}" --send --buffers malloc 4 8
    expect_checked_run "$1"
    expect_status 0 "${job[@]}" --size 101 4 1000
    expect_status 0 "${job[@]}" --size 101 --send 4 1000
}

# run_tools EMULATOR... DEVMPI: the static build's sweep and perftest family.
run_tools() {
    expect_status 1 "$@" sweep --torus 3x3 --size 4K --fault dead-link=4-5
    expect_in stdout '^fault: +link 4-5, \(1,1\) x\+: unreachable'
    for tool in write_bw send_lat; do
        expect_status 0 devmpi run -n 2 "$@" $tool --transport shm -s 4096 -n 20
        expect_in stdout '^ 4096 +20 '
    done
    expect_status 0 devmpi run -n 2 "$@" sweep --transport tcp --duration 0.01 --tolerance 99
}

# A command that runs the next in the directory bare, as nobody and with no network address.
in_bare=(unshare --net --mount-proc=bare/proc bash -ec '
    for file in /dev/{null,random,urandom}; do mount --bind $file bare$file; done
    exec chroot --userspec 65534:65534 bare "$@"' in_bare)

check "the static programs need no root, shared library, /dev/shm or address, and say that they have no verbs"
mkdir -p bare/proc bare/dev
touch bare/dev/{null,random,urandom}
built=$("$root/tools/static-build" "$(rustc --print host-tuple)")
cp "$built" "${built%/*}/devmpi" bare
expect_status 0 "${in_bare[@]}" /testring --check 4 8
expect_checked_run shm
expect_status 0 "${in_bare[@]}" /devmpi run -n 2 /devmpi sweep --duration 0.01
expect_in stdout '^verdict: +pass'
expect_status 0 "${in_bare[@]}" /devmpi run -n 2 /devmpi write_bw -s 4096 -n 20
expect_in stdout '^ 4096 +20 '
expect_status failure bare/testring --transport verbs
expect_in stderr "a static build cannot load"
expect_status failure env PMIX_NAMESPACE=job PMIX_RANK=0 bare/testring
expect_in stderr "a static build cannot load libpmix"

for processor; do
    target=$processor-unknown-linux-gnu
    emulator=${emulators[$processor]}

    check "$processor: testring"
    built=$("$root/tools/static-build" "$target")
    cp "$built" "$processor"
    for transport in shm tcp; do
        DEVMPI_EMULATOR=$emulator expect_status 0 "$emulator" "$processor" --transport $transport --check 4 8
        expect_checked_run $transport
    done
    expect_status 0 "$emulator" "$processor" --transport torus --torus 4x2x2 --check 4 8
    expect_in stdout simulated

    check "$processor: devmpi"
    run_tools "$emulator" "${built%/*}/devmpi"

    check "$processor: one rank of a job with this machine's, over tcp"
    mixed_job tcp "$emulator $processor" bare/testring

    check "$processor: the transports' and the driver's tests"
    tests=(
        env "DEVMPI_EMULATOR=$emulator" "$root/tools/static-build" "$target" test
        --config "target.$target.runner='$emulator'" -p kernel-sim -p devmpi-shm -p devmpi-tcp -p devmpi-transports -p dev-mpi
    )
    "${tests[@]}" --tests --no-fail-fast
    # The slowest two have just run. One has its own transport, and 4 GiB is an edge only in 32 bits.
    repeats=(--skip one_thread_steps_a_thousand_endpoints)
    [[ $processor == powerpc ]] || repeats+=(--skip a_slot_moves_more_than_4_gib)
    DEVMPI_TRANSPORT=tcp "${tests[@]}" --test driver -- "${repeats[@]}"
done

if [[ -e powerpc64 ]]; then
    check "a processor without AltiVec runs only the form that was built for it"
    power5=(env QEMU_CPU=power5+ DEVMPI_EMULATOR=qemu-ppc64 qemu-ppc64)
    expect_status failure "${power5[@]}" powerpc64 --check 4 8
    expect_in stderr "Illegal instruction"
    built=$("$root/tools/static-build" --no-altivec powerpc64-unknown-linux-gnu)
    # QEMU's POWER5+ clears only a quarter of a cache line for `dcbz`, which breaks glibc's memset.
    # So the copies that it runs have `dcbzl`, for which it does what the real processor does.
    mkdir power5
    cp "$built" "${built%/*}/devmpi" power5
    built=$scratch/power5/testring
    perl -0777 -pi -e '$_ = pack("N*", map { ($_ & 0xffff07ff) == 0x7c0007ec ? $_ | 1 << 21 : $_ } unpack "N*")
        . substr $_, length() & ~3' power5/*
    expect_status 0 "${power5[@]}" "$built" --check 4 8
    expect_checked_run shm
    run_tools "${power5[@]}" "${built%/*}/devmpi"
fi

if [[ -e powerpc && -e powerpc64 ]]; then
    check "a 32-bit and a 64-bit rank share memory"
    mixed_job shm "qemu-ppc powerpc" "qemu-ppc64 powerpc64"
fi
