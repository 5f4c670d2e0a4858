"""Killing a node that leads many topics, and timing how the cluster recovers."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from .. import web
from ..common import BenchError, Figures
from ..systems.base import NODES
from ..systems.waxwing import Waxwing

_LANES = 16


def call_each(addresses: Sequence[str], method: str, paths: Sequence[str], body: bytes | None = None) -> list[Any]:
    """Makes one request for each path, several at a time. Returns the answers in the order of the paths."""
    answers: list[Any] = [None] * len(paths)

    def lane(first: int) -> None:
        with closing(web.Connection(addresses[first % len(addresses)])) as connection:
            for index in range(first, len(paths), _LANES):
                answers[index] = connection.call(method, paths[index], body)

    with ThreadPoolExecutor(_LANES) as pool:
        list(pool.map(lane, range(_LANES)))
    return answers


def write_to_each(addresses: Sequence[str], topics: Sequence[str], sequence: int) -> None:
    """The producer is named, so that a write which meets a failover waits through it."""
    query = f"format=raw&timeout=50s&producer=growth&seq={sequence}"
    call_each(addresses, "POST", [f"/v1/topics/{topic}/records?{query}" for topic in topics], b"a record")


def kill_leader(cluster: Waxwing, topics: Sequence[str], sequence: int, patience: float) -> Figures:
    """Kills the control plane's leader, writes to every topic that it led, and then starts it again."""
    victim = _status(cluster.addresses[0])["leader"]
    survivors = [address for name, address in zip(NODES, cluster.addresses, strict=True) if name != victim]
    led = _topics_led_by(cluster, topics, victim)
    expected = _end_offsets(cluster)
    for topic in led:
        expected[topic] += 1

    killed = time.monotonic()
    cluster.nodes[victim].kill()
    write_to_each(survivors, led, sequence)
    writes_back = time.monotonic() - killed

    cluster.nodes[victim].start()
    wait_until_well(survivors[0], patience)
    all_well = time.monotonic() - killed

    if _end_offsets(cluster) != expected:
        raise BenchError("after the failover, some topics do not end where their acknowledged records do")
    return {
        "topics that the killed node led": len(led),
        "kill to a write in each of those (s)": writes_back,
        "kill to all well (s)": all_well,
    }


def wait_until_well(address: str, seconds: float) -> None:
    """Asks seldom, since each answer takes a survey of the whole cluster."""
    deadline = time.monotonic() + seconds
    while not _is_well(_status(address)):
        if time.monotonic() > deadline:
            raise BenchError(f"the cluster was not well after {seconds:.0f} s")
        time.sleep(0.5)


def _status(address: str) -> Any:
    return web.call(address, "GET", "/v1/cluster")


def _is_well(status: Any) -> bool:
    are_nodes_well = all(node["alive"] and not node["trouble"] for node in status["nodes"])
    has_work_left = status["under_replicated"] or status["unsettled"] or status["blocked"]
    return status["leader"] is not None and are_nodes_well and not has_work_left


def _topics_led_by(cluster: Waxwing, topics: Sequence[str], node: str) -> list[str]:
    pages = call_each(cluster.addresses, "GET", [f"/v1/topics/{topic}/segments" for topic in topics])
    return [topic for topic, page in zip(topics, pages, strict=True) if page["segments"][-1]["primary"] == node]


def _end_offsets(cluster: Waxwing) -> dict[str, int]:
    topics = web.call(cluster.addresses[0], "GET", "/v1/topics")["topics"]
    return {topic["name"]: topic["ranges"][0]["end_offset"] for topic in topics}
