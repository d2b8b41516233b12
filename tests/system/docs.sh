#!/bin/bash
# docs.sh [PAGE...]: runs the commands that the README and the manual show, taken from the pages.
. "$(dirname "$0")/lib.sh"
need_packages gcc gcc-i686-linux-gnu libc6-dev-i386-cross mpich netpipe-mpich2 slurm-wlm munge jq fuse3 python3
[[ ${SYSTEM_TEST_ISOLATED-} ]] || apt-get update -qq
build
isolate

# The commands run as root. They get a /dev of their own, and can change no file outside the test's.
mkdir dev
mount -t tmpfs none dev
cp -a /dev/{null,zero,random,urandom,fuse,fd,stdin,stdout,stderr} dev
mkdir dev/shm
mount --move dev /dev
[[ ! -d /etc/systemd/system ]] || mount -t tmpfs none /etc/systemd/system
mount --rbind "$TMPDIR" "$TMPDIR"
mount -o remount,bind,ro /
cd "$scratch"
add_nodes node1 node2 a b c d
start_slurm

export root scratch CARGO_HOME=${CARGO_HOME:-$HOME/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}
export HOME=$scratch/home
mkdir -p home/bin programs files
PATH=$scratch/programs:$PATH
install /dev/stdin programs/NPmpich2 <<<$'#!/bin/sh\nexec /usr/bin/NPmpich2 -n 2 -u 64 "$@"'
install /dev/stdin programs/qemu-ppc <<<$'#!/bin/sh\nexec "$@"'

# The files that the pages take a reader to have.
ln -s "$root"/{*,.ci} files
mkdir -p home/.local/{include,share/doc}
ln -s "$root/dev-mpi/include" home/.local/include/devmpi
ln -s "$root" home/.local/share/doc/devmpi
cp "$root/tests/system/launchers.c" files/solver.c
echo 'import ctypes; mpi = ctypes.CDLL("libmpi.so.12"); mpi.MPI_Init(None, None); mpi.MPI_Finalize()' >files/script.py
cc -I "$root/dev-mpi/include" "$root/dev-mpi/examples/receive.c" -o files/program
mpicc.mpich files/solver.c -o files/solver
for record in run old new; do
    testring --size 4K --json=files/$record.json >/dev/null
done
devmpi sweep --torus 2x2 --json=files/sweep.json >/dev/null

# shell LINE: runs it in the page's directory, with the variables that the page's earlier lines set.
shell() {
    # shellcheck disable=SC2016
    timeout --kill-after 5 $time_limit env --chdir page bash -euo pipefail -c '
        . "$root/tests/system/docs-stand-ins.sh"; . ./variables; set -a; eval "$0"; export -p >variables' "$1" </dev/null
}

servers=()
serve() {
    : >served
    env --chdir page bash -c "exec $1" >served 2>&1 &
    servers+=($!)
    eventually sh -c "grep -q ^serving served || ! kill -0 $!"
    grep -q ^serving served || ! cat served
}

# meet CLIENT: runs it on node2, and the page's latest server on node1. Neither has a card.
meet() {
    local on="DEVMPI_TRANSPORT=tcp ip netns exec"
    shell "$on node1 ${server:?no line says: on node1}" &
    shell "$on node2 $1" || { kill $!; return 1; }
    wait $!
}

# A verdict on this machine's noise or set-up is no failure of the command.
gives_verdict() {
    shell "$1" >stdout 2>stderr || [[ $? == [13] && -s stdout ]] && ! grep ^devmpi: stderr || ! cat stdout stderr
}

# shortened LINE: with fewer messages, if it is a long measurement.
shortened() {
    case $1 in
    *"devmpi netpipe"*-quick*) echo "$1 -reps 8" ;;
    *"devmpi netpipe"*) echo "$1 -quick -reps 8" ;;
    *"devmpi dtest"*) echo "$1 -B 5" ;;
    *"devmpi "*_bw\ *-a*) echo "$1 -n 5" ;;
    *) echo "$1" ;;
    esac
}

run_line() {
    local line=${1%% #*}
    [[ $1 == *"# on node1"* ]] || line=$(shortened "$line")
    [[ $line != *" /dev/mpi"* || -e /dev/mpi ]] || serve "devmpi serve --dev /run/devmpi" || return
    case $1 in
    *"# on node1"*) server=$line && check_mention "$line" ;;
    "devmpi "*" node1"*) meet "$line" ;;
    "devmpi serve "*) serve "$line" ;;
    *"--transport verbs"*) shell "$line" 2>stderr || grep -E "no verbs (card|device)|libibverbs" stderr || ! cat stderr ;;
    *"devmpi compare "* | *"devmpi doctor"* | *"devmpi sweep"*) gives_verdict "$line" ;;
    *tests/system/*.sh* | *bench/* | *.ci/*) check_mention "$line" ;;
    *) shell "$line" ;;
    esac
}

# Its scripts, subcommands and options exist.
check_mention() {
    local words word help=
    case $1 in
    "cargo "* | tests/system/run*) shell "${1%% [A-Z[]*}" && return || return ;;
    esac
    read -ra words <<<"${1//[\[\]()]/ }"
    set -- "${words[@]}"
    while (($#)); do
        word=$1 && shift
        case $word in
        tests/* | tools/* | bench/* | .ci/*) ls -d "$root/$word" || return ;;
        testring) help=$(testring --help) ;;
        devmpi) [[ ${1-} != [a-z]* ]] && help=$(devmpi --help) || help=$(devmpi "$1" --help) || return ;;
        -*) [[ ! $help ]] || grep -w -- "-\?${word%%=*}" <<<"$help" || ! echo "no option $word" || return ;;
        esac
    done
}

(($#)) || set -- README.md "$root"/docs/*.md
failures=0 lines=0
for page in "${@#"$root/"}"; do
    cp -a files page
    touch page/variables
    server=
    while IFS=$'\t' read -r -u 3 kind text; do
        action=check_mention
        [[ $kind == mention ]] || { action=run_line && ((++lines)) && check "$page: $text"; }
        $action "$text" >log 2>&1 || { echo "FAILED: $page: $text" && tail log && ((++failures)); }
    done 3< <(awk -f "$root/tests/system/docs.awk" "$root/$page" | awk '/^line/ || !seen[$0]++')
    ((${#servers[@]} == 0)) || { kill "${servers[@]}" && wait "${servers[@]}"; } || true
    servers=()
    rm -rf page
done
((lines > 0)) || fail "the pages show no command"
((failures == 0)) || fail "$failures commands"
