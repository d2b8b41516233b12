#!/bin/bash
# libdevmpi as users build and start it. libdevmpi/tests has its clauses and the contract.
. "$(dirname "$0")/lib.sh"
need_packages gcc g++ libc6-dev pkgconf python3 strace util-linux
build
examples=$root/dev-mpi/examples

expect_ring_of_three() {
    expect_equal "$(sort stdout)" "$(for rank in 0 1 2; do
        echo "rank $rank of 3: 1048576 bytes from rank $(((rank + 2) % 3)), ending in $(((rank + 2) % 3))"
    done)"
}

check "devmpi cc and pkg-config link the library, and no MPI"
read -ra flags < <(PKG_CONFIG_PATH=$(devmpi cc --folder) pkg-config --cflags --libs libdevmpi)
cc "$examples/library.c" "${flags[@]}" -o by-pkg-config
devmpi cc --device "$examples/library.c" -o library
for program in by-pkg-config library; do
    expect_equal "$(ldd $program | grep -oE 'lib(dev)?mpi[^ ]* =>')" "libdevmpi.so.0 =>"
    expect_status 0 devmpi run -n 3 ./$program
    expect_ring_of_three
done

check "C++ links it"
c++ -x c++ - "${flags[@]}" -o from-c++ <<<$'#include <devmpi.h>\nint main() { return devmpi_size() != 2; }'
expect_status 0 ./from-c++

check "the static library defines only its calls, and needs no root, FUSE or /dev/shm"
"$root/tools/prelink" cc "$bin/mpi/libdevmpi.a" libdevmpi.a
expect_equal "$(nm --extern-only --defined-only --format=just-symbols libdevmpi.a)" \
    "$(nm --dynamic --defined-only --format=just-symbols "$bin/mpi/libdevmpi.so")"
cc "$examples/library.c" "${flags[@]/#-ldevmpi/libdevmpi.a}" -o static
expect_status 0 unshare --mount bash -ec 'touch random; mount --bind /dev/urandom random; mount -t tmpfs none /dev
    touch /dev/{u,}random; for file in /dev/{u,}random; do mount --bind random $file; done
    exec setpriv --reuid nobody --regid nogroup --clear-groups ./static'
expect_in stdout '^rank 1 of 2: 1048576 bytes from rank 0'

check "Python loads it"
expect_status 0 devmpi run -n 3 python3 "$examples/library.py"
expect_ring_of_three
expect_status 1 env DEVMPI_TRANSPORT=none devmpi run -n 1 python3 "$examples/library.py"
expect_in stderr '^OSError: .*none'

check "under devmpi exec it uses the device that is there"
expect_status 0 devmpi run -n 3 devmpi exec ./library
expect_ring_of_three

check "a short message takes no system call"
devmpi cc --device -I "$root/dev-mpi/contract" "$root/libdevmpi/tests/c/library.c" -pthread -o clauses
expect_status 0 strace --output calls ./clauses send_a_million_to_oneself
(($(wc -l <calls) < 10000)) || fail "a million messages took $(wc -l <calls) system calls"
