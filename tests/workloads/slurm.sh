#!/bin/sh
# Starts a Slurm of two nodes, n1 and n2, in the working directory. It needs network, host-name and PID namespaces of its own,
# and ends with them. Afterwards, SLURM_CONF must be this directory's slurm.conf.
set -eu
hostname head
ip link set lo up
ip address add 10.9.0.1/24 dev lo
mkdir -m 755 munge state
head -c 128 /dev/urandom > munge/key
chmod 600 munge/key
munged --force --key-file "$PWD/munge/key" --socket "$PWD/munge/socket" --pid-file "$PWD/munge/pid" \
    --log-file "$PWD/munge/log" --seed-file "$PWD/munge/seed"
cat > slurm.conf << END
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge/socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
TmpFS=$PWD/tmp-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd-%n.log
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n1 NodeHostname=head NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName=n2 NodeHostname=head NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=all Nodes=n1,n2 Default=YES State=UP
END
export SLURM_CONF="$PWD/slurm.conf"
slurmctld
for node in n1 n2; do
    mkdir "spool-$node" "tmp-$node"
    slurmd -N "$node"
done
tries=0
until [ "$(sinfo --noheader --states idle --format %D)" = 2 ]; do
    [ $((tries += 1)) -lt 600 ]
    sleep 0.1
done
