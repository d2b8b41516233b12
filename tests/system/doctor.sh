#!/bin/bash
# doctor on a node that lacks things. sweep.sh has it compare nodes, and sweep_verbs.sh has cards.
. "$(dirname "$0")/lib.sh"
need_packages strace
build
isolate

# after COMMAND: runs doctor after the command, with mounts of its own.
after() {
    expect_status 0 unshare --mount sh -c "$1 && exec devmpi doctor"
}

check "no network, no FUSE, one core, a coarse clock and no launcher each have a remedy"
after 'mount -t tmpfs none /dev'
expect_in stdout '^warn +port +no interface has an address'
expect_in stdout '^warn +FUSE +cannot open /dev/fuse.*load the fuse module'
after "taskset -pc $(grep -Po 'Cpus_allowed_list:\s*\K\d+' /proc/self/status) \$\$"
expect_in stdout '^warn +cores +1 core with 1 CPU, so two ranks here will take turns'
echo jiffies >source
after 'mount --bind source /sys/devices/system/clocksource/clocksource0/current_clocksource'
expect_in stdout '^warn +clock +jiffies .*choose another'
after "PATH=$bin"
expect_in stdout '^ok +launcher .*devmpi run --join'

check "a CPU quota below the cores is noticed"
# Describes a quota of one CPU at the root of either version of cgroups.
mkdir -p cgroups/cpu
echo '100000 100000' >cgroups/cpu.max
touch cgroups/cgroup.controllers
echo 100000 | tee cgroups/cpu/cpu.cfs_{quota,period}_us >/dev/null
expect_status 0 unshare --mount --cgroup sh -c 'mount --bind cgroups /sys/fs/cgroup && devmpi doctor'
expect_in stdout '^warn +cores .*a CPU quota of about 1 '

check "a refused process_vm_readv is noticed"
expect_status 0 strace -o /dev/null -e inject=process_vm_readv:error=EPERM devmpi doctor
expect_in stdout '^warn +cross-memory +process_vm_readv fails.*seccomp'

check "a node whose only interface is down, or has no carrier, fails"
ip link add eth0 type veth peer switch
ip address add 192.0.2.1/24 dev eth0
for _ in down no-carrier; do
    expect_status 1 devmpi doctor
    expect_in stdout '^fail +port +no interface is up'
    expect_in stdout '^warn +port +eth0: it is down'
    ip link set eth0 up
done

check "a container bridge does not make up for it"
mount -t sysfs none /sys
ip link add docker0 up type bridge
ip address add 172.17.0.1/16 dev docker0
ip link add container up master docker0 type veth peer inside
ip link set inside up
eventually sh -c 'devmpi doctor | grep -q "^ok .* docker0"'
expect_status 1 devmpi doctor
ip link set switch up
eventually devmpi doctor
