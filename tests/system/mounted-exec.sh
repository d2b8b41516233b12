#!/bin/bash
# `devmpi exec`: C programs of both word sizes on the kernel's FUSE, alone and in jobs.
profile=release
. "$(dirname "$0")/lib.sh"
. "$root/tests/system/mounted-lib.sh"
need_packages gcc gcc-i686-linux-gnu libc6-dev-i386-cross mpich bsdutils strace
build
isolate

compile receive dev-mpi/examples/receive.c
compile neighbours dev-mpi/examples/neighbours.c
compile contract dev-mpi/contract/contract.c
compile server tests/system/mounted_server.c
compile job tests/system/mounted_job.c

for bits in 32 64; do
    check "$bits bits: the example, the contract and the server's own promises"
    expect_status 0 devmpi exec ./receive$bits 4 8
    expect_in stdout "^$bits-bit: 33554432 bytes checked, received in [1-9]"
    expect_equal "$(cat stderr)" ""
    expect_status 0 devmpi exec ./contract$bits
    expect_status 0 devmpi exec ./server$bits
done

check "the contract holds over tcp, and fails on what is no device"
expect_status 0 devmpi exec --transport tcp sh -c './contract64 && cat /dev/devmpi/status'
expect_in stdout '^transport tcp$'
expect_status 1 ./contract64 /dev/null
expect_in stdout '^not ok 2 '

check "Plan 9 programs print true totals and times"
plan9=(-O1 -I"$root/dev-mpi/include/plan9")
i686-linux-gnu-gcc -static -Wall -Werror "${plan9[@]}" "$root/dev-mpi/examples/plan9.c" -o plan9
before=$(date +%s%N)
expect_status 0 devmpi exec --bintime host ./plan9
expect_in stdout '^g: 4 slots of 0x100000, 33554432 bytes from [0-9a-f]+ for [0-9]+ ns$'
expect_true_time "$before" "$(cut -d' ' -f9 stdout)" "$(cut -d' ' -f11 stdout)"
# ctl quotes each write that it refuses, so this shows that a print is one write.
expect_status 0 devmpi exec sh -c './plan9 >/dev/devmpi/ctl'
expect_in stderr '^devmpi: 1 command failed: ctl: "g: 4 slots of '
[[ -e /dev/mpi ]] || { expect_status 1 ./plan9 && expect_in stderr '^open /dev/mpi: No such file'; }
expect_status 1 gcc "${plan9[@]}" "$root/dev-mpi/examples/plan9.c"
expect_in stderr 'cut a 64-bit one in half'
# The original is not ours to ship. Whoever has a copy beside the project gets it tested.
original=${ORIGINAL_TESTRING:-$root/../shared/original-testring.c}
if [[ -e $original ]]; then
    i686-linux-gnu-gcc -static "${plan9[@]}" "$original" -o original
    expect_status 0 devmpi exec --bintime host sh -c './original 4 16; cat /dev/devmpi/status'
    expect_in stdout '^nring 4 niter 16 67108864 bytes in [0-9]+ nanoseconds$'
    expect_in stdout '^bytes 67108864$'
    expect_true_time "$before" "$(awk '/^Start/ { print $2 }' stdout)" "$(awk '/^nring/ { print $8 }' stdout)"
else
    check "skipped: the original testring.c, since ORIGINAL_TESTRING names no copy"
fi

check "the status and the failed commands are reported, and the host is as it was"
before=$(ls -A /dev; cat /proc/self/mountinfo)
expect_status 7 devmpi exec sh -c 'printf "g\0\0\0" >/dev/mpi; printf x >/dev/mpi; exit 7'
expect_in stderr "^devmpi: 2 commands failed, first: no ring: write 'r' first$"
expect_status 137 devmpi exec sh -c 'kill -KILL $$'
expect_status 127 devmpi exec ./missing
expect_status 2 devmpi exec --feed true
expect_status 2 devmpi exec --size 1G true
expect_equal "$(ls -A /dev; cat /proc/self/mountinfo)" "$before"
expect_status 0 devmpi exec devmpi exec sh -c 'script -qec ./receive64\ 1\ 1 /dev/null && test -w /dev/shm'

check "the example survives being stopped and continued"
# shellcheck disable=SC2016
expect_status 0 devmpi exec sh -c './receive64 64 3 &
    while kill -STOP $! && kill -CONT $!; do sleep 0.002; done 2>/dev/null; wait $!'

check "ranks exchange tagged messages"
for launcher in "devmpi run" "mpiexec.mpich -launcher fork -hosts 127.0.0.1"; do
    # shellcheck disable=SC2086
    expect_status 0 $launcher -n 4 devmpi exec ./neighbours32
    expect_equal "$(wc -l <stdout)" 4
    expect_in stdout '^rank 0 of 4: "hello from 3", tag 103, from rank 3$'
done
for transport in shm tcp; do
    for scene in exchange interrupt no_restart readiness burst abandon; do
        # shellcheck disable=SC2016
        expect_status 0 devmpi run -n 2 devmpi exec --transport $transport \
            sh -c 'exec ./job$((32 << DEVMPI_RANK)) $0' $scene
    done
    expect_in stderr 'slot 0: peer lost: '
    expect_in stderr 'has left the job'
done

check "short messages share their system calls, and need none in the window"
# fewer_calls LIMIT NAME ARGUMENTS...: the server makes that call less often in testring's 100 commands.
fewer_calls() {
    strace -fo trace -e "trace=$2" devmpi exec --size 8 testring "${@:3}" 64 100 >/dev/null &&
        (($(grep -c " $2(" trace) < $1))
}
# While the feed has no core, messages go one by one. So any one run may show it.
eventually fewer_calls 3200 process_vm_writev --buffers malloc
eventually fewer_calls 3200 process_vm_readv --buffers malloc --send
eventually fewer_calls 10 process_vm_writev --buffers device

check "Ctrl-C ends a blocked 'g'"
env --default-signal devmpi run -n 2 devmpi exec ./job64 block >blocked 2>&1 &
eventually awk 'END { exit NR != 2 }' blocked
program=$(awk '{ print $2; exit }' blocked)
eventually grep -q "^State:.S" "/proc/$program/status"
kill -INT $!
expect_status 0 tail --sleep-interval 0.05 --pid $! -f /dev/null
wait $! && fail "an interrupted job succeeded"

check "an aborted connection ends its opens, although the kernel releases none"
expect_status 0 devmpi run -n 2 devmpi exec sh -c 'exec 3<>/dev/mpi; umount -f /dev/devmpi; ! cat /dev/devmpi/status'

check "with --feed, a program that only receives is fed by its partner"
expect_status 0 devmpi run -n 4 devmpi exec --feed --transport tcp \
    sh -c './receive32 4 4 && cat /dev/devmpi/status'
expect_equal "$(grep -c '^32-bit: 16777216 bytes checked' stdout)" 4
expect_equal "$(grep -c '^transport tcp$' stdout)" 4
expect_in stdout '^feed rank 3 on this node$'
# shellcheck disable=SC2016
expect_status 0 devmpi run -n 2 devmpi exec --feed \
    sh -c '[ $MPI_LOCALRANKID = 0 ] || { sleep 0.3; ./receive64 4 4; }'
expect_in stdout '^64-bit: 16777216 bytes checked'
expect_status 2 devmpi run -n 3 devmpi exec --feed true

check "testring uses the device, and says so"
expect_status 0 devmpi exec testring --check 5 8
expect_in stdout '^device: +/dev/mpi$'
expect_in stdout '^copy path: +split copy x 40$'
expect_status 0 devmpi exec --size 4K testring --buffers malloc --fresh 3 8
expect_in stdout '^nring 3 niter 8 98304 bytes'
expect_status 0 devmpi run -n 2 devmpi exec --feed --transport tcp sh -c 'testring 3 4 && testring --check 2 4'
expect_equal "$(grep -c '^transport: *tcp' stdout)" 4
expect_status 0 devmpi run -n 4 devmpi exec --transport tcp testring --check 4 8
expect_in stdout '^no link was crossed'
expect_equal "$(grep -c '^nring 4 niter 8 33554432 bytes' stdout)" 2
expect_status 2 devmpi run -n 2 devmpi exec --feed testring --size 4K
expect_status 2 devmpi exec testring --transport tcp
expect_in stderr 'tcp was asked for, and the device uses shm'
expect_status 2 devmpi exec devmpi run -n 2 testring
expect_in stderr "not part of the launcher's job"
expect_status 0 devmpi run -n 2 devmpi exec --local testring 4 8

check "ranks that each report save a record each, also over several launches"
expect_status 0 devmpi run -n 4 devmpi exec testring 4 8 --json=job.json
expect_status 0 devmpi run -n 2 devmpi exec --feed testring 4 8 --json=fed.json --repeat 2
expect_equal "$(grep -c '"tool":"testring"' ./*.json | xargs)" "./fed.0.json:2 ./fed.1.json:2 ./job.2.json:1 ./job.3.json:1"

check "testring sends, to a feed or to a rank that checks"
expect_status 0 devmpi exec sh -c 'testring --send 4 8 && cat /dev/devmpi/status'
expect_in stdout '^pair: +rank 1 .* -> rank 0 '
expect_in stdout '^copy path: +split copy x 32$'
expect_in stdout '^checked: +nothing: '
expect_in stdout '^received 0$'
expect_status 2 devmpi exec testring --send --check
expect_status 0 devmpi run -n 2 devmpi exec --feed --transport tcp testring --send 4 8
expect_status 0 devmpi run -n 2 devmpi exec testring --send --check 4 8
expect_in stdout '^pair: +rank 1 -> rank 0$'

check "without root there is no window, and all else works"
cp "$bin/devmpi" "$bin/testring" .
# A node of our own, in our own mount namespace.
mkdir nodes
mount -t tmpfs nodes nodes
at_exit umount "$scratch/nodes"
mknod -m 600 nodes/fuse c 10 229
mount --bind nodes/fuse /dev/fuse
expect_status 1 "${as_nobody[@]}" ./devmpi exec true
expect_in stderr 'needs access to /dev/fuse.*devmpi exec --direct, libdevmpi and testring need neither'
chmod 666 nodes/fuse
expect_status 0 "${as_nobody[@]}" ./devmpi exec ./contract32
expect_status 0 "${as_nobody[@]}" ./devmpi run -n 2 ./devmpi exec ./job64 exchange
expect_status 0 "${as_nobody[@]}" ./devmpi exec ./testring 4 8
expect_in stdout '^memory: +malloc'
expect_status 2 "${as_nobody[@]}" ./devmpi exec ./testring --buffers device

check "a kernel whose FUSE lacks FOPEN_NOFLUSH is refused, with the remedy"
cc -shared -fPIC "$root/tests/system/mounted_old_kernel.c" -o "$scratch/old_kernel.so"
old_kernel=(env LD_PRELOAD="$scratch/old_kernel.so")
expect_status 1 "${old_kernel[@]}" FUSE_MINOR=34 devmpi exec true
expect_in "$scratch/stderr" 'needs Linux 5.16 or later; devmpi exec --direct'
expect_status 0 "${old_kernel[@]}" FUSE_MINOR=34 devmpi exec --direct true
expect_status 0 "${old_kernel[@]}" FUSE_MINOR=35 devmpi exec cat /dev/devmpi/status
