#!/bin/sh
# Run a command, such as "pytest tests/cluster/test_mpi.py", with MPICH's ranks dealt out over two hosts.
# The hosts are network namespaces with their own names, joined only to each other. It needs root.
set -eu
work=$(mktemp -d)
net=calibra$$
trap 'ip netns delete "$net-1"; ip netns delete "$net-2"; rm -r "$work"' EXIT
ip netns add "$net-1"
ip netns add "$net-2"
ip link add wire netns "$net-1" type veth peer name wire netns "$net-2"
for host in 1 2; do
    ip -n "$net-$host" address add "10.77.0.$host/24" dev wire
    ip -n "$net-$host" link set lo up
    ip -n "$net-$host" link set wire up
    echo "10.77.0.$host" >> "$work/hosts"
done

# It stands in for ssh: [options] host words...
cat > "$work/login" <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1; shift
exec ip netns exec "$net-\${host##*.}" unshare --uts sh -c "hostname \$host; exec \$*"
END
chmod +x "$work/login"

export HYDRA_HOST_FILE="$work/hosts" HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC="$work/login"
export UCX_TLS=tcp,self UCX_NET_DEVICES=wire
until ip -n "$net-1" link show wire | grep -q "state UP"; do sleep 0.1; done
sleep 1
ip netns exec "$net-1" unshare --uts sh -c 'hostname 10.77.0.1; exec "$@"' first "$@"
echo "Packets from the second host: $(ip netns exec "$net-2" cat /sys/class/net/wire/statistics/tx_packets)"
