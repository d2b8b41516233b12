# shellcheck shell=bash disable=SC2154
# What the manual's commands meet in docs.sh, in place of a cluster and of builds that take minutes.

# Two tasks of the real Slurm's one node, each moved to a node of ours, stand for any number of nodes.
srun() {
    local options=() spreads=
    while [[ $1 == -* ]]; do
        case $1 in
        -N) spreads=1 && shift ;;
        -n) options+=("$1" "$2") && shift ;;
        --ntasks-per-node=*) ;;
        *) options+=("$1") ;;
        esac
        shift
    done
    [[ $spreads || ${options[*]} != *"-n "* ]] || { command srun "${options[@]}" "$@"; return; }
    # shellcheck disable=SC2016
    DEVMPI_TRANSPORT=tcp command srun "${options[@]}" -n 2 \
        sh -c 'exec "$0" -x node$((SLURM_PROCID + 1)) "$@"' "$scratch/remote" "${@@Q}"
}

mpiexec() {
    mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface eth0 "$@"
}

# pdsh -w NODE,NODE WORDS...
pdsh() {
    local node started=()
    for node in ${2//,/ }; do
        DEVMPI_TRANSPORT=tcp "$scratch/remote" -x "$node" "${@:3}" &
        started+=($!)
    done
    for node in "${started[@]}"; do
        wait "$node" || return
    done
}

# Cargo finds the packages and targets, and builds nothing. What it would run is built already.
cargo() {
    case $1 in
    build | check | run | test) ;;
    *) command cargo "$@" --help; return ;;
    esac
    local action=$1 options=()
    shift
    while (($#)) && [[ $1 != -- ]]; do options+=("$1") && shift; done
    (cd "$root" && RUSTC_BOOTSTRAP=1 command cargo "${action/run/build}" "${options[@]}" \
        --offline -Zunstable-options --unit-graph) >"$scratch/graph"
    [[ $action != run ]] || "$(jq -r '.units[.roots[0]].target.name' "$scratch/graph")" "${@:2}"
}

apt() {
    apt-get --simulate "$@"
}

rustup() {
    [[ "$1 $2" == "target add" ]] && rustc --print target-libdir --target "$3"
}

systemctl() {
    [[ -f $root/tools/devmpi/${*: -1}.service ]]
}

# cross.sh and install.sh run the real ones.
tools/static-build() {
    rustc --print target-libdir --target "$1" >&2 || return
    [[ ${2-} == cc ]] || { command -v testring; return; }
    i686-linux-gnu-gcc -fsyntax-only -DDEVMPI_LIBRARY -I dev-mpi/include/plan9 "${@:3}" && install /bin/true "${*: -1}"
}

tools/archive() {
    tar --create --file archive.tar --dereference docs && echo archive.tar
}

# Here the command gets as far as looking for the card.
tests/system/guest() {
    eval "$1"
}

tests/system/run() {
    local name
    for name in "$@"; do
        [[ $name == --long || -x tests/system/$name.sh ]] || { echo "no system test is named $name" >&2 && return 1; }
    done
}
