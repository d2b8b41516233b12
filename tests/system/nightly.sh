#!/bin/bash
# Follows docs/nightly.md on a Slurm cluster of four nodes, which are network namespaces. Its scripts
# are taken from the page. Over ten nights, one port degrades on the seventh.
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/sweep-lib.sh
. "$root/tests/system/sweep-lib.sh"
need_packages slurm-wlm munge jq
build
isolate

# from_page NAME: the page's block of that name.
from_page() {
    awk -v name="$1" '/^```/ { is_wanted = $2 == name; next } is_wanted' "$root/docs/nightly.md" | grep .
}

mount -t tmpfs none /usr/local
mkdir /usr/local/{bin,etc,sbin}
ln -s "$bin/devmpi" /usr/local/bin
from_page devmpi-prolog | install /dev/stdin /usr/local/sbin/devmpi-prolog
from_page devmpi-nightly | install /dev/stdin /usr/local/sbin/devmpi-nightly
install /dev/stdin /usr/local/bin/date <<<$'#!/bin/sh\necho "$NIGHT"'
install /dev/stdin /usr/local/bin/logger <<<$'#!/bin/sh\necho "$@" >>'"$scratch/syslog"
# Our site has no cards, and shares its cores with other work.
cat <(from_page devmpi.conf) - >/usr/local/etc/devmpi.conf <<END
export DEVMPI_TRANSPORT=tcp DEVMPI_INTERFACE=eth1
expect="--expect-ports 1 --expect-rate 10Gb/s --expect-mtu 1500"
partition=all tolerance=50
history=$scratch/history page=$scratch/report.html metrics=$scratch/devmpi.prom
END

# On two CPUs the ranks sleep between messages, so the scheduler's noise is not judged as latency.
first_cpu=$(grep -Po 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
taskset -pc "$first_cpu,$((first_cpu + 1))" $$ >/dev/null
nodes=(node08 node09 node10 node11)
add_nodes "${nodes[@]}"
for node in "${nodes[@]}"; do
    limit 100mbit -n "$node" qdisc add dev eth1 root
done
start_slurm "${nodes[@]}"
from_page slurm.conf >>"$SLURM_CONF"
scontrol reconfigure

# drained: the nodes that are, and why.
drained() {
    sinfo --noheader --states=drain --format '%N %E'
}

# await_idle COUNT: so many nodes are ready for a job.
await_idle() {
    eventually sh -c "sinfo --noheader --Node --format %t | grep -cx idle | grep -qx $1"
}

check "the prolog lets a job start on sound nodes"
expect_status 0 srun --mpi=pmi2 -N 4 --ntasks-per-node=1 devmpi doctor
expect_in stdout '^nodes: node08, node09, node10, node11'
expect_equal "$(drained; [[ ! -e syslog ]] || cat syslog)" ""

check "it drains a node that is not as expected, and says why"
ip -n node09 link set eth1 mtu 1400
expect_status failure srun --nodelist node09 touch started
[[ ! -e started ]] || fail "the job ran"
expect_in <(drained) '^node09 devmpi doctor: fail: .* eth1 has MTU 1400$'
ip -n node09 link set eth1 mtu 1500
scontrol update NodeName=node09 State=RESUME

# night NUMBER IDLE-NODES STATUS
night() {
    await_idle "$2"
    NIGHT=$(printf 2027-01-%02d "$1") expect_status "$3" /usr/local/sbin/devmpi-nightly
}

check "six healthy nights print nothing"
for number in {1..6}; do
    night "$number" 4 0
    expect_equal "$(cat stdout stderr)$(drained)" ""
done

check "on the seventh, a port degrades and its node is drained"
limit 15mbit -n node10 qdisc replace dev eth1 root
night 7 4 1
culprit='port eth1 of node10.*night 7.*2027-01-07'
expect_in stdout '^sweep: drained: node10,'
expect_in stdout "^fail: .*$culprit"
expect_equal "$(drained)" "node10 devmpi sweep: see $scratch/history/2027-01-07.json"

check "the fault's commands show it again"
jq '.sweep.faults[0].evidence' history/2027-01-07.json >evidence
expect_equal "$(jq -r '.ports[0].identity.mac' evidence)" "$(ip netns exec node10 cat /sys/class/net/eth1/address)"
jq -r '.commands[] | "ip netns exec \(.host) \(.line) -D 2 --output=bandwidth"' evidence | paste -sd'&' >commands
expect_status 0 bash commands
awk '$1 > 0 && $1 < 0.03 { is_slow = 1 } END { exit !is_slow }' stdout || fail "not slow: $(cat stdout)"

check "the eighth passes without it, and it fails again when it is returned unrepaired"
night 8 3 0
for number in 9 10; do
    scontrol update NodeName=node10 State=RESUME
    night "$number" 4 1
done

check "the report names the port and the night, and the metrics have the port"
expect_in stdout "^fail: .*$culprit"
expect_in report.html "$culprit"
expect_in devmpi.prom '^devmpi_.*host="node10"'
expect_equal "$(find history -type f | wc -l)" 10

check "a night that cannot be swept is told from a fault"
scontrol update NodeName='node[08-09]' State=DRAIN Reason=maintenance
night 11 1 3
expect_in stdout '^sweep: could not finish'
scontrol update NodeName=node11 State=DRAIN Reason=maintenance
night 12 0 3
expect_in stdout '^sweep: could not finish: no node is idle'
scontrol update NodeName='node[08-09,11]' State=RESUME

check "Slurm expands a drain list to the hosts that are to blame"
for node in node08 node09 node11; do
    ip -n "$node" link set eth1 down
done
scontrol update NodeName=node10 State=RESUME
await_idle 4
# The prolog would stop this job.
echo 'expect=; DEVMPI_INTERFACE=eth0' >>/usr/local/etc/devmpi.conf
expect_status 1 srun --mpi=pmi2 -N 4 devmpi sweep --drain-list --transport tcp --interface eth1
expect_equal "$(cat stdout) $(scontrol show hostnames "$(cat stdout)" | xargs)" 'node[08-09,11] node08 node09 node11'
