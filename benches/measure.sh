#!/usr/bin/env bash
# Measurements that take more than one `waxwing bench` command. Each part has a fresh cluster of three on loopback.
#
#   benches/measure.sh [file] [copy] [join] [compact] [repair] [readers] [overload] [saturation]
#
# It needs curl and jq, and 35 GB in TMPDIR. WAXWING_BINARY names the build, and WAXWING_PORT the first node's port.
set -euo pipefail
binary=${WAXWING_BINARY:-$(dirname "${BASH_SOURCE[0]}")/../target/release/waxwing}
port=${WAXWING_PORT:-7701}
export WAXWING_URL=127.0.0.1:$port,127.0.0.1:$((port + 1)),127.0.0.1:$((port + 2))
ulimit -n "$(ulimit -Hn)"

waxwing() { "$binary" "$@"; }
nodes() { grep -o 'pid [0-9]*' "$dir/dev.log" | cut -d ' ' -f 2; }
troubles() { waxwing cluster status --json | jq '.under_replicated + .unsettled + (.blocked | length)'; }
healed() { until [[ $(troubles) == 0 ]]; do sleep 0.5; done; }

# The most anonymous memory, in MiB, that any of these processes has.
heap() {
    local pid
    for pid; do grep -s RssAnon "/proc/$pid/status" || true; done | awk '$2 > most { most = $2 } END { print int(most / 1024) }'
}

# The most that a node, and that this process, has until the process ends, which must be with success.
peak_heap() {
    local node=0 client=0 now
    while [[ -d /proc/$1 ]]; do
        # shellcheck disable=SC2046
        now=$(heap $(nodes))
        node=$((now > node ? now : node))
        now=$(heap "$1")
        client=$((now > client ? now : client))
        sleep 0.05
    done
    wait "$1"
    echo "peak heap of a node: $node MiB; of the client: $client MiB"
}

# 1 GB of NDJSON.
lines() {
    awk 'BEGIN { pad = sprintf("%0200d", 0); for (n = 0; size < 1e9; n++) {
        line = "{\"id\":" n ",\"user\":\"u" n % 9973 "\",\"note\":\"" substr(pad, 1, n % 200) "\"}"; print line; size += length(line) + 1 } }'
}

fill() {
    waxwing topic create big > /dev/null
    lines | waxwing produce big
    waxwing topic seal big 0 > /dev/null
    healed
}

# Opens event streams on the first node, and reads nothing from them.
streams() {
    local socket
    for _ in $(seq "$1"); do
        exec {socket}<> "/dev/tcp/127.0.0.1/$port"
        printf 'GET /v1/topics/big/records?%s HTTP/1.1\r\nhost: localhost\r\naccept: text/event-stream\r\n\r\n' "$2" >&"$socket"
    done
}

cpu_percent() {
    ticks() { for pid in $(nodes); do cat "/proc/$pid/stat"; done | awk '{ sum += $14 + $15 } END { print sum }'; }
    local before
    before=$(ticks)
    sleep "$1"
    awk -v ticks=$(($(ticks) - before)) -v span=$(($1 * $(getconf CLK_TCK))) 'BEGIN { printf "%.1f", 100 * ticks / span }'
}

part_file() {
    lines > "$dir/in"
    waxwing topic create big > /dev/null
    SECONDS=0
    "$binary" produce big "$dir/in" --url "127.0.0.1:$port" &
    peak_heap $!
    echo "in after $SECONDS s"
    "$binary" consume big --url "127.0.0.1:$((port + 1))" > "$dir/out" &
    peak_heap $!
    cmp "$dir/in" "$dir/out"
    echo "out, and identical, after $SECONDS s"
}

# Runs a command, and prints its heap and how long it took.
timed() {
    local began=$EPOCHREALTIME
    "$binary" "$@" > /dev/null &
    peak_heap $!
    awk -v began="$began" -v ended="$EPOCHREALTIME" -v what="$1 $2" 'BEGIN { printf "%s took %.1f s\n", what, ended - began }'
}

part_copy() {
    lines > "$dir/in"
    waxwing topic create big --ranges 4 > /dev/null
    timed produce big "$dir/in" --key-field user
    healed
    timed topic copy big twin
    cmp <(waxwing consume big | sort) <(waxwing consume twin | sort)
}

part_join() {
    shares() { waxwing cluster status --json | jq -c "[.nodes[].$1]"; }
    waxwing topic create big --ranges 12 --segment-bytes 16MiB > /dev/null
    lines | waxwing produce big --key-field user
    "$binary" serve --name n4 --data-dir "$dir/n4" --http "127.0.0.1:$((port + 3))" --peer "127.0.0.1:$((port + 103))" \
        --join "127.0.0.1:$((port + 100))" 2> "$dir/n4.log" &
    local joiner=$!
    SECONDS=0
    until [[ $(shares primaries) == '[3,3,3,3]' ]]; do sleep 0.2; done
    echo "leads its share after $SECONDS s"
    waxwing cluster rebalance > /dev/null
    echo "rebalanced after $SECONDS s, to $(shares used_bytes)"
    kill $joiner
    wait $joiner
}

part_compact() {
    "$binary" bench compact --bytes 5GB &
    peak_heap $!
}

part_repair() {
    steady() { waxwing bench append --rate 5000 --duration 10s | grep latency; }
    fill
    echo "before: $(steady)"
    # Reading the lost copies is how their node finds out.
    rm "$dir"/n3/segments/0000000000000000000[0-3].log
    waxwing consume big --url "127.0.0.1:$((port + 2))" > /dev/null
    echo "during: $(steady)"
    echo "still to repair: $(troubles)"
    healed
    echo "after:  $(steady)"
}

part_readers() {
    fill
    echo "no readers: $(cpu_percent 15)% of a core over all nodes"
    streams 1000 from=latest
    sleep 2
    # shellcheck disable=SC2046
    echo "1,000 idle tails: $(cpu_percent 15)% of a core over all nodes, heap $(heap $(nodes)) MiB"
    streams 200 'from=earliest&limit=100000'
    sleep 10 &
    echo -n "and 200 that have stopped reading 1 GB; "
    peak_heap $!
}

part_overload() {
    "$binary" bench append --url "127.0.0.1:$port" --batch 16384 --connections 48 --duration 8s > "$dir/flood" &
    local flood=$!
    waxwing bench append --url "127.0.0.1:$port" --connections 1 --duration 8s > "$dir/ordinary" &
    peak_heap $flood
    wait $!
    cat "$dir/flood" "$dir/ordinary"
}

part_saturation() {
    votes() { cat "$dir"/n?.log | grep -c 'vote is changing'; }
    local before
    before=$(votes)
    waxwing bench append --duration 5m
    echo "changes of vote: $(($(votes) - before)); failovers: $(cat "$dir"/n?.log | grep -c 'step="failover"' || true)"
}

(($# > 0)) || set -- file copy join compact repair readers overload saturation
for part; do (
    echo "== $part"
    dir=$(mktemp -d)
    WAXWING_LOG=info,openraft=off,openraft::engine::handler::vote_handler=info \
        "$binary" dev --dir "$dir" --port "$port" > "$dir/dev.log" &
    dev=$!
    trap 'kill $dev; wait $dev; rm -r "$dir"' EXIT
    until grep -qs Ctrl-C "$dir/dev.log"; do kill -0 $dev && sleep 0.1 || exit; done
    "part_$part"
) done
