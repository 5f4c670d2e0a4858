#!/usr/bin/env bash
# Writes a small data directory with one of everything, for tests/cluster/formats.rs to open in every later release.
# Run it and make-features.sh once for each new format, and never change a directory that they have made: make.sh BINARY DIR
set -euo pipefail
binary=$1 dir=$2 log=$(mktemp)

"$binary" serve --name n0 --data-dir "$dir/n0" --http 127.0.0.1:0 --peer 127.0.0.1:0 --journal-bytes 64KiB \
    --snapshot-every 8 2> "$log" &
node=$!
trap 'kill -9 $node; rm -f "$log" "$dir/n0/journal/reserve"' EXIT
until grep -q serving "$log"; do sleep 0.1; done
url=$(grep -o 'http://[0-9.:]*' "$log")/v1
ask() { curl -sS --fail-with-body "$url$1" "${@:2}"; }
keyed() { jq -cn --arg value "$1" '{records: [range(6) | {key: "k\(.)", value: $value}]}'; }

{
    ask /topics/orders -X PUT -d '{"segment_age": "30d", "retention_bytes": "1GiB"}'
    ask /topics/orders/records -d '{"records": [
        {"key": "ada", "value": "чай", "timestamp": "2001-02-03T04:05:06.007Z", "headers": [{"name": "via", "value": "web"}]},
        {"key_base64": "/wA=", "value": null}]}'
    ask /topics/orders/ranges/0/seal -X POST
    ask /topics/orders/records -d "$(keyed 'before the split')"
    ask /topics/orders/groups/billing/poll -d '{"member": "m", "limit": 3}' | jq '{member: "m", cursor}' |
        ask /topics/orders/groups/billing/commit -d @-
    ask /topics/orders/ranges/0/split -X POST
    ask '/topics/orders/records?producer=till&seq=7' -d "$(keyed 'after the split')"
} > /dev/null
ask /tokens -d '{"name": "shop", "role": "write", "prefix": "ord"}' | jq -r .token > "$dir/token"
ask '/topics/orders/records?limit=4' | jq -r .cursor > "$dir/cursor"
ask /topics/orders/records | jq -c '.records | sort_by(.range, .offset)[]' > "$dir/records.ndjson"
sleep 1
# A folder in the way of the marker keeps this copy sealed and not settled.
mkdir "$dir/n0/segments/00000000000000000002.settled.draft"
ask /topics/orders/ranges/1/seal -X POST > /dev/null
kill -STOP $node
rmdir "$dir/n0/segments/00000000000000000002.settled.draft"
