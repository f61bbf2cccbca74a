#!/bin/busybox sh
# shellcheck shell=dash
# A guest's only job: run the end-to-end tests, say how they went, and power off.
set -u
export PATH=/usr/bin:/usr/sbin:/bin
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /etc
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir -p /dev/pts
mount -t devpts none /dev/pts
mount -t securityfs none /sys/kernel/security
mount -t cgroup2 none /sys/fs/cgroup
chmod 1777 /tmp
# shellcheck disable=SC2016
printf '#!/bin/sh\nfor file; do $(ls /lib*/ld-linux* | head -n 1) --list "$file"; done\n' > /bin/ldd
chmod +x /bin/ldd
ip link set lo up
for module in fuse dm-mod dm-delay; do
    [ ! -e /modules/$module.ko ] || insmod /modules/$module.ko
done
# The kernel numbers the disks in the order in which they happen to answer.
for controller in /sys/class/nvme/*; do
    [ -e "$controller" ] || continue
    read -r serial < "$controller/serial"
    ln -s "${controller##*/}n1" "/dev/$serial"
done
echo "guest: Linux $(uname -r)"

read -r tests < /tests
read -r filters < /filters
# The tests under `host` need a compiler, Python or sudo. Concurrency needs two free CPUs, and an emulated collector takes one.
skips="--skip host:: --skip tui:: --skip parallel::phases --skip parallel::threads_ --skip parallel::six"

run() {
    { PROFILER_TEST_GUEST=1 "$tests" --test-threads=1 --include-ignored "$@" && echo "guest: ran clean"; } 2>&1 | tee /tmp/log
    grep -qx "guest: ran clean" /tmp/log
}

# When the host deschedules an emulated CPU, the guest sees no stolen time: only a clock that jumps. So a
# measurement that misses its bounds is taken once more, against the same bounds. Any other failure stands.
measure_again() {
    failed=$(sed -n 's/^---- \(.*\) stdout ----$/\1/p' /tmp/log)
    [ -n "$failed" ] || return 1
    for name in $failed; do
        [ -e "/tmp/off-bounds-$name" ] || return 1
    done
    echo "guest: measuring again: $failed"
    # shellcheck disable=SC2086
    run --exact $failed
}

# shellcheck disable=SC2086
if { run $skips --skip irreversible:: $filters || measure_again; } && run irreversible::; then
    echo "guest: all passed"
fi
poweroff -f
