#!/bin/bash
# testring on poor nodes: one core, no /dev/shm, an ordinary user, and a terminal.
. "$(dirname "$0")/lib.sh"
need_packages bsdutils util-linux
build
isolate
cp "$bin/testring" .

check "one core, no root, no /dev/shm and nothing left behind"
mount -t tmpfs -o size=4k,mode=000 none /dev/shm
mkdir -m 777 home
first_cpu=$(taskset -cp $$ | grep -oE '[0-9]+' | sed -n 2p)
for buffers in device malloc; do
    expect_status 0 env -C home TMPDIR=. setpriv --reuid 65534 --regid 65534 --clear-groups \
        taskset -c "$first_cpu" ../testring --check --buffers $buffers 4 128
    expect_in stdout '^nring 4 niter 128 536870912 bytes'
done
expect_equal "$(find home /dev/shm -mindepth 1)" ""

check "a long run shows progress on a terminal, and only there"
expect_status 0 script --quiet --return --command './testring --duration 2' /dev/null
expect_in stdout '% .* left'
expect_status 0 script --quiet --return --command './testring --duration 2 --quiet' /dev/null
expect_in stdout '^pass: '
expect_status 0 ./testring --duration 2
expect_equal "$(cat stderr)" ""

check "a closed pipe ends a soak quietly"
expect_status 0 bash -c 'set -o pipefail; ./testring --duration 600 --interval 0.1 | head -1'
expect_equal "$(cat stdout stderr)" Proceeding
