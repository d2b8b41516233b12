#!/bin/bash
# Under devmpi run, programs get our library whatever they say, and others notice nothing.
. "$(dirname "$0")/lib.sh"
need_packages gcc g++ libmpich-dev binutils libjemalloc2 python3 gcc-i686-linux-gnu libc6-dev-i386-cross
build
need_conda rhel8 --no-deps sysroot_linux-64=2.28
isolate
ours=$(devmpi cc --folder)

# runs_on WHOSE COMMAND...: the command prints the name of that library, and nothing else.
runs_on() {
    expect_status 0 "${@:2}"
    expect_equal "$(grep -oE 'devmpi|theirs|open' stdout | sort -u)$(cat stderr)" "$1"
}

cat >other.c <<'END'
#include <string.h>
int MPI_Get_library_version(char *text, int *length) { strcpy(text, NAME); return 0; }
END
cat >which.c <<'END'
int MPI_Get_library_version(char *, int *), puts(const char *);
int main(void) { char text[8192]; int length; MPI_Get_library_version(text, &length); return puts(text) < 0; }
END
# other DIRECTORY SONAME: another MPI, laid out as conda's, and DIRECTORY/SONAME.which, which names it by RPATH.
other() {
    mkdir -p "$1"
    cc -shared -fPIC -DNAME="\"$1\"" other.c -Wl,-soname,"$2" -o "$1/$2.6.2"
    ln -s "$2.6.2" "$1/$2"
    ln -s "$2" "$1/${2%.*}"
    cc which.c "$1/$2" -Wl,--disable-new-dtags,-rpath,"$scratch/$1" -o "$1/$2.which"
}
other open libmpi.so.40

check "each of MPICH's names, against an RPATH"
for name in libmpi{,ch}{,cxx}.so.12; do
    other theirs "$name"
    runs_on devmpi devmpi run -n 2 "theirs/$name.which"
done
program=theirs/libmpi.so.12.which
runs_on theirs devmpi run --system-mpi -n 2 $program
runs_on devmpi devmpi run -n 1 sh -c "cd theirs; ../$program"
runs_on open devmpi run -n 2 open/libmpi.so.40.which

check "a C++ program of MPICH's"
mpicxx.mpich -Wl,--no-as-needed -x c++ "$root/tests/system/launchers.c" -o sum
expect_status 0 devmpi run -n 2 ldd ./sum
expect_in stdout "$ours/libmpichcxx.so.12"
expect_status 0 devmpi run -n 3 ./sum
expect_equal "$(cat stdout stderr)" "3 ranks, 3 on this node, sum 3"

check "a library that Python loads later: by a module's RPATH, by its path, and through links"
cc -shared -fPIC which.c theirs/libmpi.so.12 -Wl,--disable-new-dtags,-rpath,"$scratch/theirs" -o module.so
load='import ctypes, os, sys
os.environ.clear()
text = ctypes.create_string_buffer(8192)
ctypes.CDLL(sys.argv[1]).MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
print(text.value)'
ln -s "$scratch/theirs/libmpi.so" libmpi.so
for library in ./module.so "$scratch"/theirs/libmpi.so{,.12,.12.6.2} ./libmpi.so; do
    runs_on devmpi devmpi run -n 1 /usr/bin/python3 -c "$load" "$library"
    runs_on theirs devmpi run --system-mpi -n 1 /usr/bin/python3 -c "$load" "$library"
done
runs_on open devmpi run -n 1 /usr/bin/python3 -c "$load" open/libmpi.so
ln -s libmpi_loop.so libmpi_loop.so
expect_status 1 devmpi run -n 1 /usr/bin/python3 -c "$load" ./libmpi_loop.so
expect_in stderr "Too many levels of symbolic links"

check "the auditor brings no second C library"
expect_equal "$(readelf --dynamic "$ours/libdevmpi_audit.so" | grep -c NEEDED)" 0

check "libraries with much thread-local storage still load"
runs_on devmpi devmpi run -n 1 sh -c "LD_PRELOAD=libjemalloc.so.2 $program"
echo '__thread char room[500000] __attribute__((tls_model("initial-exec"))); char *get(void) { return room; }' >tls.c
cc -shared -fPIC tls.c -o libtls.so
cc which.c -Wl,--no-as-needed "$scratch/libtls.so" theirs/libmpi.so.12 \
    -Wl,--disable-new-dtags,-rpath,"$scratch/theirs" -o large
runs_on devmpi devmpi run -n 1 ./large
runs_on devmpi devmpi run -n 1 env A=1 ./large
GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0x100000 runs_on devmpi devmpi run -n 1 sh -c "exec ./large"

check "the user's auditor and tunables stay"
cat >auditor.c <<'END'
#include <stdio.h>
#include <string.h>
unsigned la_version(unsigned version) { return version; }
const char *la_objsearch(const char *name) { if (strstr(name, "libmpi")) dprintf(1, "saw %s\n", name); return name; }
END
cc -shared -fPIC auditor.c -o auditor.so
LD_AUDIT=$scratch/auditor.so expect_status 0 devmpi run -n 1 $program
expect_in stdout "^saw $ours/libmpi.so.12"
GLIBC_TUNABLES=glibc.malloc.check=0 expect_status 0 devmpi run -n 1 devmpi run -n 1 printenv GLIBC_TUNABLES LD_AUDIT
expect_in stdout '^glibc.malloc.check=0:glibc.rtld.optional_static_tls=[0-9]+$'
expect_in stdout "^$ours/libdevmpi_audit.so$"

check "a 32-bit program runs with no complaint"
i386=/usr/i686-linux-gnu/lib
echo 'int main(void) { return 0; }' | i686-linux-gnu-gcc -x c - -Wl,-I,$i386/ld-linux.so.2,-rpath,$i386 -o narrow
runs_on "" devmpi run -n 2 ./narrow
runs_on "" devmpi run -n 2 env ./narrow

check "RHEL 8's loader takes the auditor"
rhel8=$(echo "$CARGO_TARGET_DIR"/rhel8/*/sysroot)
old=(cc --sysroot "$rhel8" -B "$rhel8/usr/lib64")
mkdir old-theirs old-ours
"${old[@]}" -shared -fPIC -DNAME='"theirs"' other.c -Wl,-soname,libmpi.so.12 -o old-theirs/libmpi.so.12
"${old[@]}" -shared -fPIC -DNAME='"devmpi"' other.c -Wl,-soname,libmpi.so.12 -o old-ours/libmpi.so.12
"${old[@]}" which.c old-theirs/libmpi.so.12 -Wl,-I,"$rhel8/lib64/ld-2.28.so" \
    -Wl,--disable-new-dtags,-rpath,"$scratch/old-theirs:$rhel8/lib64" -o old
cp "$ours/libdevmpi_audit.so" old-ours
runs_on theirs ./old
runs_on devmpi env LD_AUDIT="$scratch/old-ours/libdevmpi_audit.so" ./old
