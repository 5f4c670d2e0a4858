# shellcheck shell=bash disable=SC2029
# Pretend hosts on one machine. Each has a network namespace, and its own /etc, /usr and /var laid over this machine's.
# Source this in a network and mount namespace of its own, which is then the operator's machine.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
machines=(n1 n2 n3 n4 m1 m2 m3)
declare -A keepers

address_of() {
    local index
    for index in "${!machines[@]}"; do
        [[ ${machines[index]} != "$1" ]] || echo "10.77.0.$((index + 11))"
    done
}

# As on Debian, a host's own name is 127.0.1.1 to itself.
hosts_file() {
    local machine address
    echo "127.0.0.1 localhost"
    for machine in "${machines[@]}"; do
        address=$(address_of "$machine")
        [[ $machine != "$1" ]] || address=127.0.1.1
        echo "$address $machine.example.com $machine"
    done
}

# Stands in for the real command.
ssh() {
    nsenter --target "${keepers[${1%%.*}]}" --all env -i PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin bash -c "${*:2}"
}

boot_host() {
    local machine=$1 layers=$2/$1 dir starter
    # When the first process of a PID namespace ends, so do all the others.
    unshare --net --mount --pid --fork --kill-child --mount-proc sleep 1800 2> /dev/null &
    starter=$!
    until [[ $(pgrep --parent $starter --exact sleep) ]]; do sleep 0.02; done
    keepers[$machine]=$(pgrep --parent $starter)

    ip link add "$machine" type veth peer eth0 netns "${keepers[$machine]}"
    ip link set "$machine" master switch up
    ssh "$machine" "ip link set lo up && ip address add $(address_of "$machine")/24 dev eth0 && ip link set eth0 up"
    for dir in etc usr var; do
        mkdir -p "$layers/$dir" "$layers/$dir.work"
        ssh "$machine" "mount -t overlay -o lowerdir=/$dir,upperdir=$layers/$dir,workdir=$layers/$dir.work none /$dir"
    done
    ssh "$machine" 'install -m 755 /dev/stdin /usr/local/sbin/systemctl' < "$here/systemctl"
    hosts_file "$machine" | ssh "$machine" 'cat > /etc/hosts'
    # Its disk is small, so that it can be filled.
    ssh "$machine" 'mkdir /var/lib/waxwing && mount -t tmpfs -o size=200m none /var/lib/waxwing'
    ssh "$machine" 'mount -t tmpfs none /run && mount -t tmpfs none /tmp'
}

boot_hosts() {
    local scratch=$1 machine
    ip link set lo up
    ip link add switch type bridge
    ip address add 10.77.0.1/24 dev switch
    ip link set switch up
    for machine in "${machines[@]}"; do boot_host "$machine" "$scratch"; done
    hosts_file operator > "$scratch/hosts"
    mount --bind "$scratch/hosts" /etc/hosts
}

halt_hosts() {
    kill -KILL "${keepers[@]}"
    wait
}
