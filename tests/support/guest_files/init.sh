#!/bin/bash
# PID 1 of the guest, which has no systemd. The kernel's arguments set $cgroups, $share and $spool.
export PATH=/mnt/bin:/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs run /run
mkdir -p /dev/shm /dev/pts "$share" /scratch
chmod 1777 /scratch
mount -t tmpfs -o size=1G shm /dev/shm
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share "$share"

hostname emulated
echo '127.0.0.1 localhost emulated' >/etc/hosts
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # Slurm needs a second address.

mount_cgroups_v1() {
    mount -t tmpfs cgroups /sys/fs/cgroup
    cd /sys/fs/cgroup
    for controller in memory cpu,cpuacct cpuset freezer devices; do
        mkdir $controller
        mount -t cgroup -o $controller cgroup $controller
    done
    ln -s cpu,cpuacct cpu
    ln -s cpu,cpuacct cpuacct
    mkdir systemd memory/bare # Slurm looks for the first.
    mount -t cgroup -o none,name=systemd cgroup systemd
}

mount_cgroups_v2() {
    mount -t cgroup2 cgroup /sys/fs/cgroup
    cd /sys/fs/cgroup
    mkdir -p init.scope system.slice/scheduler.service bare
    echo 1 >init.scope/cgroup.procs
    for parent in . system.slice bare; do
        echo '+memory +cpu +cpuset +io +pids' >$parent/cgroup.subtree_control
    done
}

"mount_cgroups_v$cgroups"
cd /
# Copies start faster than shared files, and are found by jobs that set their own PATH.
install /mnt/bin/* /usr/local/bin/
install --mode=4755 /usr/bin/setpriv /usr/local/bin/setpriv-root
export PATH=/usr/local/bin:${PATH#*:}

python3 /mnt/agent.py "$spool" &
wait $!
