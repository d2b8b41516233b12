#!/bin/bash
# cargo install, cargo package and the archive, from a copy of the tree and as an ordinary user.
. "$(dirname "$0")/lib.sh"
need_packages gcc gfortran libc6-dev gcc-i686-linux-gnu libc6-dev-i386-cross git pkgconf man-db zsh fish util-linux binutils
((EUID == 0)) || fail "this test needs root"

# conda-forge's libgcc_s, unlike the system's, runs on an old glibc.
need_conda libgcc --no-deps libgcc
old_libgcc=$CARGO_TARGET_DIR/libgcc/lib

# Cargo takes a packaged version never to change, so an earlier run's directories would hide today's code.
mkdir cargo source
cp "${CARGO_HOME:-$HOME/.cargo}"/config* cargo 2>/dev/null || true
export CARGO_HOME=$scratch/cargo CARGO_TARGET_DIR=$scratch/target
# What is tested is where the files go, so the compiler is spared its slow half.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
PATH=${PATH#"$bin:$bin/examples:"}

git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar --create --directory "$root" --null --files-from - --ignore-failed-read | tar --extract --directory source
git -C source init --quiet
git -C source add --all
git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message "The working tree"

mkdir -m 777 home
cp "$root/tests/system/launchers.c" home/sum.c
cp "$root/tests/system/mpi-building/sum.f90" home

# as_user STATUS LINE: runs a shell's line as nobody, who has $prefix and none of our variables.
as_user() {
    expect_status "$1" setpriv --reuid nobody --regid nogroup --clear-groups env --ignore-environment \
        --chdir home HOME="$scratch/home" PATH="$prefix/bin:/usr/bin:/bin" PREFIX="$prefix" bash -ec "$2"
}

expect_main_job() {
    for launcher in "" "devmpi run -n 2"; do
        as_user 0 "$launcher testring 4 128"
        expect_in stdout '^nring 4 niter 128 536870912 bytes'
        expect_equal "$(cat stderr)" ""
    done
}

check "cargo install gives programs that run the main job, and that say what they lack"
prefix=$scratch/installed
cargo install --quiet --root "$prefix" --locked --git "file://$scratch/source" testring devmpi
expect_main_job
as_user 1 'devmpi cc sum.c'
expect_in stderr 'no libmpi.so.12'

check "every crate can be packaged, with its licences"
(cd source && cargo package --quiet --workspace --locked)
for crate in target/package/{kernel-sim,dev-mpi,mpi-core,libmpi,testring,devmpi}-*.crate; do
    expect_equal "$(tar --list --file "$crate" | grep -cE '/(LICENSE-(MIT|APACHE)|README.md)$')" 3
done

check "the archive runs the main job where it is unpacked, with no source or build left"
archive=$(source/tools/archive)
prefix="$scratch/some where"
mkdir "$prefix"
tar --extract --file "$archive" --strip-components 1 --directory "$prefix"
mv target/sysroot-2.28/*/sysroot rhel8
rm -rf source target cargo installed
expect_equal "$(find "$prefix" -xtype l -o ! -type l \( ! -perm -o+r -o -perm /go+w \))" ""
expect_main_job

check "no program or library in it needs more than RHEL 8 has"
binaries=0
while read -r file; do
    readelf --file-header "$file" 2>/dev/null | grep -q 'Type: *DYN' || continue
    ((++binaries))
    versions=$(readelf --version-info --wide "$file" | grep -oP 'Name: \K\S+_\S+(?= +Flags)' || true)
    for newest in GLIBC_2.28 GCC_7.0.0; do
        needed=$({ grep "^${newest%_*}_" <<<"$versions" || true; echo $newest; } | sort --version-sort | tail -1)
        [[ $needed == "$newest" ]] || fail "$file needs $needed"
    done
    # A symbol that the old glibc lacks would have no version at all.
    missing=$(LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 rhel8/lib64/ld-2.28.so \
        --library-path "rhel8/lib64:$old_libgcc" "$file" 2>&1 | grep -E 'undefined|not found' || true)
    expect_equal "$missing" ""
done < <(find "$prefix" -type f)
((binaries >= 6)) || fail "only $binaries programs and libraries were found"
old=("$scratch/rhel8/lib64/ld-2.28.so" --library-path "$scratch/rhel8/lib64:$old_libgcc")
expect_status 0 "$prefix/bin/devmpi" run -n 2 "${old[@]}" "$prefix/bin/testring" --check 4 8
expect_in stdout '^nring 4 niter 8 '
# It has verbs, which fails only for want of the card.
expect_status 1 "${old[@]}" "$prefix/bin/devmpi" write_bw --local --card no_such_card
! grep 'static build' stderr || fail "the archive has no verbs"
cc --sysroot "$scratch/rhel8" -B rhel8/usr/lib64 -Wl,--allow-shlib-undefined -DDEVMPI_LIBRARY -I "$prefix/include/devmpi" \
    "$root/dev-mpi/examples/library.c" "$prefix/lib/devmpi/libdevmpi.a" -pthread -ldl -lm -lrt -o static
expect_status 0 "${old[@]}" ./static

check "MPI programs are built by devmpi cc, devmpi fc and pkg-config, and find the library by themselves"
# shellcheck disable=SC2016
for compile in 'devmpi cc sum.c' 'devmpi fc sum.f90' \
    'eval "cc sum.c $(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs devmpi)"' \
    'eval "cc sum.c $(PKG_CONFIG_PATH=$(devmpi cc --folder) pkg-config --cflags --libs devmpi)"'; do
    as_user 0 "rm -f a.out; $compile; ldd a.out; devmpi run --system-mpi -n 4 ./a.out"
    expect_in stdout "libmpi.so.12 => $prefix/lib/"
    expect_in stdout '^4 ranks, 4 on this node, sum 6$'
done

check "libdevmpi is there, shared and static, and so are the libraries that devmpi preloads"
# shellcheck disable=SC2016
for edit in '' 's/-ldevmpi/-l:libdevmpi.a/'; do
    as_user 0 'flags=$(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs libdevmpi | sed "'$edit'")
        cp "$PREFIX/share/doc/devmpi/dev-mpi/examples/library.c" .; rm -f a.out; eval "cc library.c $flags"; ./a.out'
    expect_in stdout '^rank 1 of 2: 1048576 bytes'
done
as_user 0 'devmpi run --shared-heap -n 1 devmpi exec --direct cat /dev/devmpi/status'
expect_in stdout '^rank 0$'

check "the manual's C commands work as they are written, and its links lead somewhere"
ln -s "$prefix" home/.local
mapfile -t lines < <(grep -hE '^(cc|i686-linux-gnu-gcc) .*~/.local' "$prefix"/share/doc/devmpi/docs/*.md)
expect_equal "${#lines[@]}" 4
for line in "${lines[@]}"; do
    as_user 0 "$line"
done
rm home/.local
for page in "$prefix"/share/doc/devmpi/{README,docs/*}.md; do
    while read -r link; do
        [[ -e $(dirname "$page")/$link ]] || fail "$page links to $link"
    done < <(grep -oP '\]\((?!https?:)\K[^)#]+' "$page")
done
for file in lib/systemd/system/devmpi.service share/doc/devmpi/{LICENSE-MIT,LICENSE-APACHE}; do
    [[ -s $prefix/$file ]] || fail "the archive lacks $file"
done
expect_in "$prefix"/share/doc/devmpi/licences/fuser-*/LICENSE* Copyright

check "man finds a page for every command"
mapfile -t commands < <("$prefix/bin/devmpi" --help | grep -oP '^  \K(?!help)[a-z_]+')
((${#commands[@]} > 10)) || fail "devmpi lists only: ${commands[*]}"
for page in testring devmpi "${commands[@]/#/devmpi-}"; do
    as_user 0 "man $page"
    expect_in stdout "^ +$page +- "
done

check "bash, fish and zsh complete commands and options"
# shellcheck disable=SC2016
as_user 0 '. "$PREFIX/share/bash-completion/completions/devmpi.bash"
    COMP_WORDS=(devmpi write_bw --bid) COMP_CWORD=2; _devmpi devmpi --bid write_bw; echo "${COMPREPLY[@]}"'
expect_equal "$(cat stdout)" --bidirectional
# shellcheck disable=SC2016
as_user 0 'XDG_DATA_DIRS=$PREFIX/share fish -c "complete -C \"testring --buffers m\""'
expect_in stdout '^malloc'
cat >home/.zshrc <<'END'
fpath=("$PREFIX/share/zsh/site-functions" $fpath)
autoload compinit && compinit -u
END
as_user 0 "printf 'devmpi doc\t--loc\t--he\t\nexit\nexit\n' | TERM=dumb script --quiet --command zsh /dev/null"
expect_in stdout 'Usage: devmpi doctor'
