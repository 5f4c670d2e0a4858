"""Each part grows one thing on one cluster, and yields its figures at each size."""

import base64
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .. import usage, web
from ..common import RECORD_BYTES, BenchError, Figures, wait_until
from ..systems.base import NODES, Shape
from ..systems.waxwing import Waxwing
from . import outage, probes

_LINES_A_REQUEST = 1024
_SEGMENT_BYTES = 4096
_SEGMENT_RANGES = 64
_RANGE_TOPICS = 4
_SEALS = 200


@dataclass(frozen=True)
class Plan:
    sizes: tuple[int, int]
    seconds: float
    fill_seconds: float


def data(cluster: Waxwing, plan: Plan) -> Iterator[Figures]:
    probes.create_topic(cluster, "data")
    body = b"\n".join(base64.b64encode(os.urandom(RECORD_BYTES * 3 // 4)) for _ in range(_LINES_A_REQUEST))
    paths, request_bytes = [probes.produce_path("data", 0, "lines")] * 6, _LINES_A_REQUEST * RECORD_BYTES
    sent = 0
    for size in plan.sizes:
        sent += probes.produce(cluster, paths, body, -(-size // request_bytes) - sent, plan.fill_seconds)
        yield {
            "data held (GB)": sent * request_bytes / 1e9,
            **probes.at_rest(cluster, plan.seconds),
            **probes.restart(cluster, "data"),
        }


def segments(cluster: Waxwing, plan: Plan) -> Iterator[Figures]:
    probes.create_topic(cluster, "segments", ranges=_SEGMENT_RANGES, segment_bytes=_SEGMENT_BYTES)
    for size in plan.sizes:
        yield {
            **_fill_segments(cluster, size, plan.fill_seconds),
            **probes.settle(cluster, plan.fill_seconds),
            **probes.at_rest(cluster, plan.seconds),
            **probes.heal_passes(cluster),
            **probes.raft_folder(cluster),
            **probes.latency(cluster, plan.seconds),
            **probes.latency_in(cluster, "segments"),
            **probes.restart(cluster, "segments"),
        }


def _fill_segments(cluster: Waxwing, size: int, seconds: float) -> Figures:
    """Each record fills a segment, unless its primary is behind with settling and lets the segment grow."""
    paths = [probes.produce_path("segments", range_id) for range_id in range(_SEGMENT_RANGES)]
    before = sealed = _count_sealed(cluster)
    began = time.monotonic()
    records = 0
    while sealed < size and (left := began + seconds - time.monotonic()) > 0:
        records += probes.produce(cluster, paths, os.urandom(_SEGMENT_BYTES), size - sealed, left)
        sealed = _count_sealed(cluster)
    return {
        "sealed segments": sealed,
        "seals a second": (sealed - before) / (time.monotonic() - began),
        "records a seal": records / max(sealed - before, 1),
    }


def _count_sealed(cluster: Waxwing) -> int:
    """Every node has a copy of every segment, and each range has one that is not sealed."""
    nodes = web.call(cluster.addresses[0], "GET", "/v1/cluster")["nodes"]
    return int(max(node["copies"] for node in nodes)) - _SEGMENT_RANGES


def ranges(cluster: Waxwing, plan: Plan) -> Iterator[Figures]:
    def load(each: int) -> Figures:
        shape = Shape(64 // _RANGE_TOPICS, partitions=each)
        with ThreadPoolExecutor(_RANGE_TOPICS) as pool:
            runs = [
                pool.submit(cluster.append, "waxwing", shape, plan.seconds, 2 * plan.seconds)
                for _ in range(_RANGE_TOPICS)
            ]
        return _rates([run.result() for run in runs])

    for size in plan.sizes:
        each = max(size // _RANGE_TOPICS, 1)
        names = [f"ranges-{size}-{index}" for index in range(_RANGE_TOPICS)]
        # `bench append` makes and deletes topics of its own, so those that are measured at rest come after.
        loaded = probes.under_load(cluster, partial(load, each))
        for topic in names:
            probes.create_topic(cluster, topic, ranges=each)
            paths = [probes.produce_path(topic, range_id) for range_id in range(each)]
            probes.produce(cluster, paths, os.urandom(RECORD_BYTES), each, plan.fill_seconds)
        yield {
            "active ranges": each * _RANGE_TOPICS,
            **loaded,
            **probes.at_rest(cluster, plan.seconds),
            **probes.latency(cluster, plan.seconds),
            **probes.restart(cluster, names[0]),
        }
        for topic in names:
            web.call(cluster.addresses[0], "DELETE", f"/v1/topics/{topic}")


def topics(cluster: Waxwing, plan: Plan) -> Iterator[Figures]:
    names: list[str] = []
    for size in plan.sizes:
        new = [f"topic-{index}" for index in range(len(names), size)]
        names += new
        outage.call_each(cluster.addresses, "PUT", [f"/v1/topics/{name}" for name in new], b"{}")
        outage.write_to_each(cluster.addresses, new, sequence=0)
        outage.wait_until_well(cluster.addresses[0], plan.fill_seconds)
        yield {
            "topics": size,
            **probes.at_rest(cluster, plan.seconds),
            **outage.kill_leader(cluster, names, sequence=size, patience=plan.fill_seconds),
        }


def connections(cluster: Waxwing, plan: Plan) -> Iterator[Figures]:
    def load(count: int) -> Figures:
        return _rates([cluster.append("waxwing", Shape(count), plan.seconds, 2 * plan.seconds)])

    probes.create_topic(cluster, "quiet")
    for size in plan.sizes:
        with ExitStack() as held:
            _park_readers(cluster, size, held)
            parked = {
                **probes.at_rest(cluster, plan.seconds),
                **probes.latency(cluster, plan.seconds),
                "seal p50, other topic (ms)": cluster.seal(_SEALS)["p50_ms"],
            }
        yield {"connections": size, **parked, **probes.under_load(cluster, partial(load, size))}
        # So that the next size does not inherit this one's memory.
        probes.restart(cluster, "quiet")


def _park_readers(cluster: Waxwing, count: int, held: ExitStack) -> None:
    """Leaves long polls waiting on one node, and checks on the way out that they still were."""
    host, port = cluster.addresses[0].split(":")
    request = f"GET /v1/topics/quiet/records?from=latest&wait=60s HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode()
    readers = []
    for _ in range(count):
        readers.append(held.enter_context(socket.create_connection((host, int(port)), timeout=30)))
        readers[-1].sendall(request)
    pid = cluster.nodes[NODES[0]].pid
    wait_until("the node to accept every connection", lambda: usage.open_files([pid]) >= count, 20)
    held.callback(_check_parked, readers)


def _check_parked(readers: list[socket.socket]) -> None:
    for reader in readers:
        reader.setblocking(False)
        try:
            answer = reader.recv(300)
        except BlockingIOError:
            continue
        raise BenchError(f"a long poll did not stay parked: {answer!r}")


def _rates(runs: list[Figures]) -> Figures:
    return {
        "records a second under load": sum(run["records_per_second"] for run in runs),
        "p99 under load (ms)": max(run["p99_ms"] for run in runs),
    }


# Each part, and the smaller of its two sizes.
PARTS: dict[str, tuple[Callable[[Waxwing, Plan], Iterator[Figures]], int]] = {
    "data": (data, 10**9),
    "segments": (segments, 10_000),
    "ranges": (ranges, 100),
    "topics": (topics, 1_000),
    "connections": (connections, 500),
}
