# shellcheck shell=bash
# What the system tests share. A test is an executable NAME.sh in this directory that begins:
#
#     . "$(dirname "$0")/lib.sh"
#     need_packages mpich
#     build
#     isolate
#
# It runs in the empty directory $scratch, and its first failed command ends it. A test that sets
# profile=release before its first line runs optimised programs, as users do.
set -euo pipefail

test_script=$(realpath "$0")
test_arguments=("$@")
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
bin=$CARGO_TARGET_DIR/${profile:=debug}
export CARGO_TARGET_DIR LC_ALL=C.UTF-8 PATH=$bin:$bin/examples:$PATH:/usr/sbin:/sbin

scratch=$(mktemp -d)
# Some tests go on as another user.
chmod 755 "$scratch"
cd "$scratch"
exit_commands=()
clean_up() {
    local command
    for command in "${exit_commands[@]}"; do
        eval "$command" || true
    done
    rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

# at_exit COMMAND...: runs it when the test ends, latest first.
at_exit() {
    exit_commands=("${*@Q}" "${exit_commands[@]}")
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# check WORDS...: says what the next lines test.
check() {
    echo "-- $*"
}

# need_packages NAME...: installs the Debian packages that are missing, and starts no service.
need_packages() {
    local name missing=() policy=/usr/sbin/policy-rc.d
    for name in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || fail "installing ${missing[*]} needs root"
    (
        # Packages ask this program before they start a service. An administrator's own is kept.
        if [[ ! -e $policy ]]; then
            trap 'rm -f $policy' EXIT
            printf '#!/bin/sh\nexit 101\n' >$policy
            chmod +x $policy
        fi
        apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy \
            --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
    ) >"$scratch/apt.log" 2>&1 || fail "cannot install ${missing[*]}: $(tail "$scratch/apt.log")"
}

# need_conda DIRECTORY SPECIFICATION...: installs conda-forge's packages in $CARGO_TARGET_DIR/DIRECTORY.
need_conda() {
    local prefix=$CARGO_TARGET_DIR/$1
    [[ ! -e $prefix/complete ]] || return 0
    rm -rf "$prefix"
    micromamba create -qy -p "$prefix" -c conda-forge "${@:2}" >/dev/null || fail "cannot install ${*:2}"
    touch "$prefix/complete"
}

# need_mpi4py: installs mpi4py and NumPy for $mpi4py_python.
mpi4py_python=$CARGO_TARGET_DIR/mpi4py-venv/bin/python
need_mpi4py() {
    local venv=${mpi4py_python%/bin/python}
    [[ ! -e $venv/complete ]] || return 0
    need_packages python3-venv
    /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --only-binary :all: mpi4py==4.1.2 'numpy>=2,<3'
    touch "$venv/complete"
}

# build [CARGO-OPTION...]: builds the workspace into $bin, which is on the path. All of it, since
# each subset would compile the libraries again with other features.
build() {
    [[ ${SYSTEM_TEST_ISOLATED-} ]] ||
        (cd "$root" && cargo build --quiet --profile "${profile/debug/dev}" --workspace --lib --bins --examples "$@")
}

# build_test PACKAGE NAME: builds one of a package's test programs, and prints its path.
build_test() {
    (cd "$root" && cargo test --quiet --no-run --message-format json-render-diagnostics -p "$1" --test "$2") |
        sed -n 's/.*"executable":"\([^"]*\/deps\/[^"]*\)".*/\1/p' | grep .
}

# need_std_source: lets tools/static-build compile the standard library. Without rustup's source,
# conda-forge's serves.
need_std_source() {
    [[ ! ${RUST_SRC_PATH-} && ! -d $(rustc --print sysroot)/lib/rustlib/src ]] || return 0
    local version prefix
    version=$(rustc --version | cut -d' ' -f2)
    prefix=$CARGO_TARGET_DIR/rust-src-$version
    export RUST_SRC_PATH=$prefix/lib/rustlib/src/rust/library
    [[ -d $RUST_SRC_PATH ]] || micromamba create -qy -p "$prefix" -c conda-forge --no-deps "rust-src=$version" ||
        fail "no source for the standard library: run rustup component add rust-src"
}

# isolate: starts the test again with a network, mounts, host name and process ids of its own.
# It then has only loopback, so install and build first. All that it starts dies with it.
isolate() {
    if [[ ${SYSTEM_TEST_ISOLATED-} ]]; then
        # Process 1 has this argument here and in the guest. Elsewhere the test would change the host's network.
        grep -q system-test-init /proc/1/cmdline || fail "SYSTEM_TEST_ISOLATED is set outside a test's namespaces"
        ip link set lo up
        hostname localhost
        return
    fi
    ((EUID == 0)) || fail "this test needs root"
    need_packages iproute2
    # Process 1 ignores signals, so a shell stands in for it, and we kill unshare to end it.
    SYSTEM_TEST_ISOLATED=1 TMPDIR=$scratch env --default-signal \
        unshare --net --mount --uts --ipc --pid --kill-child --mount-proc \
        bash -c '"$@"; exit' system-test-init "$test_script" "${test_arguments[@]}" &
    trap 'kill -KILL $!; exit 130' INT TERM
    wait $!
    exit
}

# expect_status STATUS COMMAND...: runs it for at most $time_limit seconds, and leaves what it
# printed in $scratch/stdout and $scratch/stderr. STATUS is a number, or "failure" for any but 0.
time_limit=120
expect_status() {
    local expected=$1 status=0
    shift
    timeout --kill-after 5 $time_limit "$@" >"$scratch/stdout" 2>"$scratch/stderr" </dev/null || status=$?
    [[ $status == "$expected" || ($expected == failure && $status != 0 && $status != 124) ]] ||
        fail "status $status, not $expected, from: $*"$'\n'"$(cat "$scratch/stdout" "$scratch/stderr")"
}

# expect_in FILE PATTERN: some line of the file matches the extended regular expression.
expect_in() {
    grep -Eq -- "$2" "$1" || fail "no line matches '$2' in $1:"$'\n'"$(cat "$1")"
}

# expect_equal ACTUAL EXPECTED
expect_equal() {
    [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"
}

# expect_true_time BEFORE HEX-START NANOSECONDS: what a program timed lies between BEFORE and now.
expect_true_time() {
    (($1 <= 16#$2 && $3 > 0 && 16#$2 + $3 <= $(date +%s%N))) || fail "a false time: $(cat "$scratch/stdout")"
}

# eventually COMMAND...: repeats it until it succeeds, for at most $time_limit seconds.
eventually() {
    local deadline=$((SECONDS + time_limit))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "never succeeded: $*"
        sleep 0.05
    done
}

# start_slurm [NODE...]: starts a cluster of this one node, or of nodes that `add_nodes` has made,
# inside `isolate`. It needs slurm-wlm and munge.
start_slurm() {
    [[ ${SYSTEM_TEST_ISOLATED-} ]] || fail "start_slurm comes after isolate"
    local state=$scratch/slurm address=127.0.0.1 nodes="localhost NodeAddr=127.0.0.1" node
    ((!$#)) || address=10.0.0.254 nodes=$(IFS=, && echo "$*")
    for node in controller "${@:-localhost}"; do
        mkdir -p "$state/$node"
    done
    # Slurm resolves no name on a host whose only address is 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo
    mungekey --create --keyfile "$state/munge.key"
    munged --force --key-file "$state/munge.key" --socket "$state/munge" \
        --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"
    export SLURM_CONF=$state/slurm.conf
    cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost($address)
AuthInfo=socket=$state/munge
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
TmpFS=$state/%n
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=$nodes CPUs=8
PartitionName=all Nodes=ALL Default=YES
END
    slurmctld
    (($#)) || slurmd
    for node in "$@"; do
        # A node has a /sys of its own, without cgroups. Only this plugin starts without them.
        echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
        "$scratch/remote" -x "$node" slurmd
    done
    # shellcheck disable=SC2016
    eventually sh -c 'test "$(sinfo --noheader --format %t)" = idle'
}

# add_nodes NAME...: makes nodes, inside `isolate`, and $scratch/remote, which stands in for ssh to them.
# Node N is a network namespace at 10.0.0.N on eth0, where we are 10.0.0.254, and 10.0.1.N on eth1.
add_nodes() {
    [[ ${SYSTEM_TEST_ISOLATED-} ]] || fail "add_nodes comes after isolate"
    local name network number=0
    mount -t tmpfs none /run
    echo "127.0.0.1 localhost" >"$scratch/hosts"
    ip link add eth0 up type bridge
    ip link add eth1 up type bridge
    ip address add 10.0.0.254/24 dev eth0
    for name in "$@"; do
        echo "10.0.0.$((++number)) $name" >>"$scratch/hosts"
        ip netns add "$name"
        ip -n "$name" link set lo up
        for network in 0 1; do
            ip link add "port$network-$number" up master eth$network type veth peer eth$network netns "$name"
            ip -n "$name" address add "10.0.$network.$number/24" dev eth$network
            ip -n "$name" link set eth$network up
        done
    done
    mount --bind "$scratch/hosts" /etc/hosts
    install /dev/stdin "$scratch/remote" <<'END'
#!/bin/sh
# remote -x NODE WORDS...
node=$2
shift 2
exec ip netns exec "$node" unshare --uts sh -c "hostname $node; $*"
END
}
