#!/bin/bash
# `devmpi exec --direct`: unchanged programs, run by a user with no FUSE and no user namespaces.
# shellcheck disable=SC2016
profile=release
. "$(dirname "$0")/lib.sh"
. "$root/tests/system/mounted-lib.sh"
need_packages gcc gcc-i686-linux-gnu libc6-dev-i386-cross musl-tools libcap2-bin mpich python3 strace valgrind
build
isolate

flags=(-Wall -Wextra -Werror -pthread -I"$root/dev-mpi/include" -I"$root/dev-mpi/contract")
for source in dev-mpi/examples/{receive,neighbours} dev-mpi/contract/contract tests/system/{direct{,_job,_last_sends,_rate},mounted_job}; do
    gcc -O1 "${flags[@]}" "$root/$source.c" -o "${source##*/}"
done
gcc -O2 -D_FILE_OFFSET_BITS=64 -D_FORTIFY_SOURCE=2 "${flags[@]}" "$root/tests/system/direct.c" -o fortified
cp "$root/tests/system/direct_client.py" .

# A copy that any user can run, in a directory whose name LD_PRELOAD cannot hold.
mkdir "our programs"
cp -rL "$bin"/{devmpi,testring,mpi} "our programs"
chmod -R a+rX "our programs"
PATH="$scratch/our programs:/usr/bin:/bin:/usr/sbin:/sbin"
# The kernel gives no user namespace to a process in a chroot, and this one has a closed /dev/fuse.
mount --rbind / /mnt
mount --bind direct_client.py /mnt/dev/fuse
user=(chroot /mnt env --chdir "$scratch" "${as_nobody[@]}")
direct=("${user[@]}" devmpi exec --direct)
job=("${user[@]}" devmpi run -n 2 devmpi exec --direct)

check "where FUSE is not allowed, plain exec names --direct"
expect_status 1 "${user[@]}" devmpi exec ./receive
expect_in stderr '^devmpi: cannot make a private /dev: .*devmpi exec --direct needs neither$'

check "the example, the contract, and every way through the C library"
expect_status 0 "${direct[@]}" ./receive 4 8
expect_in stdout '^64-bit: 33554432 bytes checked, received in [1-9]'
expect_equal "$(cat stderr)" ""
expect_status 0 "${direct[@]}" ./contract
expect_status 0 "${direct[@]}" --transport tcp sh -c './contract && cat /dev/devmpi/status'
expect_in stdout '^transport tcp$'
expect_status 0 "${direct[@]}" ./direct
nm -D fortified >symbols
for name in __open64_2 __openat64_2 __read_chk __pread64_chk __poll_chk __ppoll_chk __realpath_chk fopen64 mmap64 fcntl64; do
    expect_in symbols " $name@"
done
expect_status 0 "${direct[@]}" ./fortified
expect_status 0 "${direct[@]}" python3 direct_client.py
gcc -fsanitize=address "${flags[@]}" "$root/dev-mpi/examples/receive.c" -o sanitized
ASAN_OPTIONS=detect_leaks=0 expect_status 0 "${direct[@]}" ./sanitized 2 2

check "a script's programs share ctl and status, and failed commands are reported"
for shell in dash bash; do
    expect_status 7 "${direct[@]}" $shell -c '
        echo size 4K >/dev/devmpi/ctl && /bin/echo seed 0 >/dev/devmpi/ctl && ./receive 2 3
        { read -r first; cat; } </dev/devmpi/status
        ls -l /dev/mpi; head -c 24 /dev/bintime | wc -c
        printf "g\0\0\0" >/dev/mpi; exec 3<>/dev/mpi; (printf x >&3); exit 7'
    expect_in stdout '^64-bit: 24576 bytes checked'
    expect_in stdout '^received 6$'
    expect_in stdout '^crw------- 1 nobody .* /dev/mpi$'
    expect_in stdout '^24$'
    expect_in stderr "^devmpi: 2 commands failed, first: no ring: write 'r' first$"
done
expect_status 0 "${direct[@]}" --bintime host od -An -N8 -td8 /dev/bintime
(($(cat stdout) / 1000000000 > EPOCHSECONDS - 3600)) || fail "a false time: $(cat stdout)"
expect_status 137 "${direct[@]}" sh -c 'kill -KILL $$'
expect_status 127 "${direct[@]}" ./missing
expect_status 2 "${direct[@]}" --feed true

check "a short message and a reading of the clock take no system call"
# Waiting for the feed, which shares the cores with other tests, is the one cause for more.
count_calls() {
    expect_status 0 "${direct[@]}" --size 8 strace -e 'trace=!sched_yield,getrusage' ./direct_rate device "$1"
    wc -l <stderr
}
few=$(count_calls 100) many=$(count_calls 100000)
((many - few < 1000)) || fail "$few system calls for 100 rounds, and $many for 100000"

check "another descriptor costs a few instructions"
instructions() {
    TMPDIR=/tmp expect_status 0 "$@" valgrind --tool=callgrind --vgdb=no --callgrind-out-file=/dev/null ./direct_rate others "$rounds"
    awk '/Collected/ { print $NF }' stderr
}
rounds=100000
added=$(($(instructions "${direct[@]}") - $(instructions "${user[@]}")))
rounds=0
added=$(((added - $(instructions "${direct[@]}") + $(instructions "${user[@]}")) / 100000))
((added > 0 && added <= 8)) || fail "a write to another descriptor takes $added more instructions"

check "ranks exchange tagged messages"
for launcher in "devmpi run" "mpiexec.mpich -launcher fork -hosts 127.0.0.1"{," -pmi-port"}; do
    # shellcheck disable=SC2086
    expect_status 0 "${user[@]}" $launcher -n 4 devmpi exec --direct sh -c './neighbours && ./neighbours'
    expect_equal "$(grep -c '^rank 0 of 4: "hello from 3", tag 103, from rank 3$' stdout)" 2
done
for transport in shm tcp; do
    for scene in exchange interrupt abandon; do
        expect_status 0 "${job[@]}" --transport $transport ./mounted_job $scene
    done
    expect_in stderr 'slot 0: peer lost: '
    expect_status 0 "${job[@]}" --transport $transport ./direct_job
    expect_in stdout '^ok 6 '
done

check "a rank that never opens the device, or is killed, is lost to its peers; a second process is refused"
expect_status 0 "${job[@]}" sh -c 'if [ $DEVMPI_RANK = 0 ]; then ! sh -c "exec 3<>/dev/mpi; kill -KILL \$\$"
    else ! ./mounted_job block; fi; ./neighbours'
expect_in stderr 'peer lost'
expect_in stdout '^rank 0 of 2: "hello from 1"'
expect_status 1 "${job[@]}" sh -c '[ $DEVMPI_RANK = 0 ] || ./mounted_job block'
expect_in stderr 'peer lost'
expect_status 0 "${job[@]}" sh -c 'exec 3<>/dev/mpi; ! ./neighbours'
expect_in stderr 'the process that opens the device has it until it exits'

check "finished sends outlive a close, an exec and a failure"
for end in close exec execl execveat handler fail "fail 3"; do
    expect_status 0 "${job[@]}" --transport tcp sh -c "./direct_last_sends $end; true"
    expect_in stdout '^all came$'
done

check "Ctrl-C ends a blocked 'g'"
env --default-signal "${job[@]}" ./mounted_job block >blocked 2>&1 &
eventually awk 'END { exit NR != 2 }' blocked
kill -INT $!
expect_status 0 tail --sleep-interval 0.05 --pid $! -f /dev/null
wait $! && fail "an interrupted job succeeded"

check "with --feed, a partner feeds each program to its end, whatever its own program does"
expect_status 0 "${user[@]}" devmpi run -n 4 devmpi exec --direct --feed --transport tcp \
    sh -c './receive 4 4 && cat /dev/devmpi/status'
expect_equal "$(grep -c '^64-bit: 16777216 bytes checked' stdout)" 4
expect_in stdout '^feed rank 3 on this node$'
for other in true './receive 1 1' 'exec 3<>/dev/mpi' './direct jump' './fortified jump'; do
    expect_status 0 "${job[@]}" --feed sh -c "if [ \$MPI_LOCALRANKID = 0 ]; then $other; else ./receive 4 16; fi"
    expect_in stdout '^64-bit: 67108864 bytes checked'
done
expect_status 0 "${job[@]}" --feed sh -c 'testring 3 4 && testring --check 2 4'
expect_status 2 "${user[@]}" devmpi run -n 3 devmpi exec --direct --feed true

check "the window and the shared heap are device memory"
expect_status 0 "${direct[@]}" testring --check 5 8
expect_in stdout '^device: +/dev/mpi$'
expect_in stdout '^copy path: +split copy x 40$'
expect_status 0 "${job[@]}" testring --check 4 8
expect_in stdout '^copy path: +split copy x 32$'
DEVMPI_SHARED_HEAP=1 expect_status 0 "${direct[@]}" sh -c './receive 4 8 && cat /dev/devmpi/status'
expect_in stdout '^path 32 split copy$'
DEVMPI_SHARED_HEAP=1 expect_status 0 "${direct[@]}" ./contract

check "a program that the library cannot enter is refused in one line"
gcc -static "${flags[@]}" "$root/dev-mpi/examples/receive.c" -o static
i686-linux-gnu-gcc "${flags[@]}" "$root/dev-mpi/examples/receive.c" -o narrow
musl-gcc "${flags[@]}" "$root/dev-mpi/examples/receive.c" -o musl
install -m 4755 receive setuid
install -m 2755 receive setgid
install receive capable
setcap cap_ipc_lock=p capable
install <(echo "#! $scratch/static") wrapper
for refused in "static:statically linked" "wrapper:statically linked" "narrow:built for another processor" \
    "musl:linked with another C library" "setuid:set-user-id" "setgid:set-group-id" "capable:given capabilities"; do
    PATH=$PATH:$scratch expect_status 2 "${direct[@]}" "${refused%:*}"
    expect_equal "$(wc -l <stderr)" 1
    expect_in stderr "which is ${refused#*:}.*: use devmpi exec without --direct, or link the program with libdevmpi$"
done
