#!/usr/bin/env bash
# Writes a data directory with every kind of frame, file and cursor that format 2 adds: make-features.sh BINARY DIR
set -euo pipefail
binary=$1 dir=$2 log=$(mktemp) kafka=127.0.0.1:19092
trap 'kill -9 $node; rm -f "$log" "$dir/n0/journal/reserve"' EXIT

serve=("$binary" serve --name n0 --data-dir "$dir/n0" --http 127.0.0.1:0 --peer 127.0.0.1:0 --kafka "$kafka"
    --journal-bytes 64KiB --snapshot-every 16)
start() {
    : > "$log"
    "${serve[@]}" 2> "$log" &
    node=$!
    until grep -q serving "$log"; do sleep 0.1; done
    url=$(grep -o 'http://[0-9.:]*' "$log")/v1
}
ask() { curl -sS --fail-with-body "$url$1" "${@:2}"; }
rows() { jq -cn '{records: [$ARGS.positional[] | split("=") | {key: .[0], value: .[1]}]}' --args "$@"; }

# A recovery counts as a forced seal, which the later cursors of this topic carry.
start
ask /topics/accounts -X PUT > /dev/null
ask /topics/accounts/records -d "$(rows ada=1 bob=2 ada=3)" > /dev/null
kill $node
wait $node
"$binary" recover "$dir/n0" --yes > /dev/null
start
ask /topics/accounts/records -d "$(rows ada=4)" > /dev/null
kill -9 $node
wait $node || true
# A failover fences that record's copy in the journal. The node is killed as it begins to settle the copy.
index=$dir/n0/segments/00000000000000000001.idx
strace -f -o /dev/null -P "$index" -P "$index.draft" -e inject=openat:signal=KILL "${serve[@]}" 2> "$log" || true
mkdir "$dir/mid-failover"
cp -r "$dir/n0" "$dir/mid-failover"
rm "$dir/mid-failover/n0/journal/reserve"
start
{
    ask /topics/accounts/checkpoint -X PUT -d '{"revision": 1, "state": "line 4"}'

    # Compaction leaves gaps.
    ask /topics/rows -X PUT -d '{"compact": true, "compact_after": "0s", "tombstone_age": "36500d"}'
    ask /topics/rows/records -d "$(rows a=1 b=1 a=2 c=1 b a=3)"
    until ask /topics/rows/records | jq -e '.records | length == 3'; do sleep 0.5; done

    # A settled copy of over 1 MiB has an index by key.
    ask /topics/large -X PUT
    jq -cn '{records: [range(40) | {key: "k\(.)", value: ("v" * 30000)}]}' | ask /topics/large/records -d @-
    ask /topics/large/ranges/0/seal -X POST
    until compgen -G "$dir/n0/segments/*.keys"; do sleep 0.1; done

    # Kafka's batches, plain and compressed. The segment after the seal starts with a table of Kafka's producers.
    ask /topics/clicks -X PUT -d '{"partitions": 2}'
    printf 'k:%s\n' one two | kcat -P -b $kafka -t clicks -p 1 -K: -H via=web -X enable.idempotence=true
    printf 'k:%0200d\n' 3 4 | kcat -P -b $kafka -t clicks -p 1 -K: -z zstd -X enable.idempotence=true
    ask /topics/clicks/ranges/1/seal -X POST
    kcat -b $kafka -G counters -X auto.offset.reset=earliest -q -c 3 clicks
} > /dev/null
ask '/topics/accounts/records?limit=2' | jq -r .cursor > "$dir/cursor"
ask '/topics/accounts/records?key=ada&limit=1' | jq -r .cursor > "$dir/key-cursor"
sleep 1
# The first append to a segment is an intended entry, and the node is killed with that in its journal.
echo k:five | kcat -P -b $kafka -t clicks -p 1 -K: -X enable.idempotence=true
for topic in accounts rows clicks; do
    ask "/topics/$topic/records" | jq -c '.records[]' > "$dir/$topic.ndjson"
done
ask /cluster/history | jq -c '.events' > "$dir/history.json"
