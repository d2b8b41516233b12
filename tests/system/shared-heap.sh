#!/bin/bash
# The shared heap under real launchers, languages and allocators, and on a kernel with other settings.
. "$(dirname "$0")/lib.sh"
need_packages mpich gcc g++ gfortran libjemalloc2
build
need_mpi4py
# The guest's first start installs packages, which needs the network.
[[ ${SYSTEM_TEST_ISOLATED-} ]] || "$root/tests/system/guest" true
isolate

sources=$root/tests/system/shared-heap
export CPATH=$root/libheap/tests/c
libraries=$(devmpi cc --folder)
heap=$libraries/libdevmpi_heap.so
mpiexec=(mpiexec.mpich -launcher fork -iface lo -hosts 127.0.0.1)
shared=(devmpi run --shared-heap)

# prints TEXT COMMAND...
prints() {
    expect_status 0 "${@:2}"
    expect_equal "$(cat stdout stderr)" "$1"
}

check "peers map malloc's blocks with the option or the variable, and only then"
devmpi cc "$sources/exchange.c" -o exchange
prints "0 mapped" devmpi run -n 3 ./exchange
prints "3 mapped" "${shared[@]}" -n 3 ./exchange
prints "3 mapped" env DEVMPI_SHARED_HEAP=1 devmpi run -n 3 ./exchange
prints "3 mapped" env DEVMPI_SHARED_HEAP=1 "${mpiexec[@]}" -n 3 ./exchange
prints "0 mapped" env DEVMPI_SHARED_HEAP=0 "${mpiexec[@]}" -n 3 ./exchange
prints "0 mapped" env DEVMPI_TRANSPORT=tcp "${shared[@]}" -n 3 ./exchange
for launcher in "devmpi run" "${mpiexec[*]}"; do
    # shellcheck disable=SC2086
    DEVMPI_SHARED_HEAP=yes expect_status failure $launcher -n 1 ./exchange
    expect_in stderr 'DEVMPI_SHARED_HEAP is "yes", not 0 or 1'
done

check "through a script, and from a directory with a space"
# shellcheck disable=SC2016
prints "2 mapped" "${shared[@]}" -n 2 bash -c 'long=$(seq 99999); exec 3>&1 4>&1; [[ $(wc -l <<<"$long") == 99999 ]] && ./exchange'
mkdir "a space"
cp -RL "$bin/devmpi" "$libraries" "a space"
prints "2 mapped" "a space/devmpi" run --shared-heap -n 2 ./exchange
rm "a space/mpi/libdevmpi_heap.so"
expect_status failure "a space/devmpi" run --shared-heap -n 2 ./exchange
expect_in stderr "the shared heap needs .*/a space/mpi/libdevmpi_heap.so"

check "libmpi's own tests of messages and collectives"
for test in point collectives datatypes; do
    devmpi cc -w "$root/libmpi/tests/c/$test.c" -o $test
    expect_status 0 "${shared[@]}" -n 3 ./$test
done

check "C++ and Fortran"
g++ -std=c++17 "$sources/new.cc" -o new
prints 0 ./new
prints 3 "${shared[@]}" -n 1 ./new
gcc -Dstatic= -Dinline= -c -x c "$CPATH/maps.h" -o maps.o
gfortran "$sources/allocate.f90" maps.o -o allocate
prints "0 0" ./allocate
prints "1 1" "${shared[@]}" -n 1 ./allocate

check "NumPy"
arrays=("$mpi4py_python" "$sources/arrays.py")
prints passed "${shared[@]}" -n 2 "${arrays[@]}"
prints passed env LD_LIBRARY_PATH="$libraries" LD_PRELOAD="$heap" "${mpiexec[@]}" -n 2 "${arrays[@]}"
expect_status failure env LD_LIBRARY_PATH="$libraries" DEVMPI_SHARED_HEAP=1 "${mpiexec[@]}" -n 2 "${arrays[@]}"
expect_in stderr "comes too late .* LD_PRELOAD=$heap"

check "a program keeps another allocator or a sanitizer, and a static one runs"
prints 0 env LD_PRELOAD=libjemalloc.so.2 "${shared[@]}" -n 1 ./new
for options in -l:libjemalloc.so.2 -fsanitize=address -static; do
    g++ -std=c++17 "$sources/new.cc" $options -o other
    prints 0 "${shared[@]}" -n 1 ./other
done
devmpi cc "$sources/exchange.c" -Wl,--no-as-needed -l:libjemalloc.so.2 -o other
prints "0 mapped" env DEVMPI_SHARED_HEAP=1 "${mpiexec[@]}" -n 2 ./other

check "in the guest: on a card, with huge pages at a fault, and with no overcommit"
gcc -w -fno-builtin -pthread "$CPATH/heap.c" -o heap
"$root/tests/system/guest" "set -ex
    DEVMPI_TRANSPORT=verbs ${shared[*]} -n 2 ./exchange
    echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled
    for case in huge_at_a_fault zeros forking giving_back; do LD_PRELOAD=${heap@Q} ./heap \$case; done
    echo 2 >/proc/sys/vm/overcommit_memory
    echo 400000 >/proc/sys/vm/overcommit_kbytes
    LD_PRELOAD=${heap@Q} ./heap commit_limit"
