# What the parts of `run` share.
# shellcheck shell=bash disable=SC2154

declare -A running

waxwing() { "$binary" "$@"; }

# Starts a command under a name, with its output in a log of that name.
in_background() {
    "${@:2}" >> "$dir/$1.log" 2>&1 &
    running[$1]=$!
}

# Sends a signal to what was started under a name, and waits for its end.
end() {
    kill "-$1" "${running[$2]}" 2> /dev/null || true
    wait "${running[$2]}" 2> /dev/null || true
    unset "running[$2]"
}

finish() {
    local name
    for name in "${!running[@]}"; do end TERM "$name"; done
    if (($1 == 0)); then rm -r "$dir"; else echo "FAILED; the logs are in $dir" >&2; fi
}

eventually() {
    local deadline=$((EPOCHSECONDS + 120))
    until "$@" > /dev/null 2>&1; do
        ((EPOCHSECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
        sleep 0.3
    done
}

# Kills the leader of the control plane, which coordinates the groups. `dev` starts it again.
kill_a_node() {
    local leader
    eventually all_nodes_are_up
    leader=$(waxwing cluster status --json | jq -r .leader)
    kill -9 "$(grep "^$leader .*pid" "$dir/dev.log" | tail -1 | grep -o 'pid [0-9]*' | cut -d ' ' -f 2)"
}

all_nodes_are_up() {
    waxwing cluster status --json | jq -e 'all(.nodes[]; .alive and .kafka)'
}

# The shell examples under one heading of docs/kafka.md.
example() {
    sed -n "/^## $1/,/^## /p" "$root/docs/kafka.md" | awk '/^```/ { is_shell = /sh$/; next } is_shell'
}

install_python() {
    [[ -x $tools/kafka-python/bin/pip ]] || python3 -m venv "$tools/kafka-python"
    "$tools/kafka-python/bin/pip" install -q --disable-pip-version-check confluent-kafka==2.16.2
}
