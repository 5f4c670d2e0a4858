"""What the parts do to a cluster, and measure of it."""

import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from statistics import median, quantiles
from threading import Event

from .. import usage, web
from ..common import MIB, RECORD_BYTES, Figures
from ..systems.base import NODES, Shape
from ..systems.waxwing import Waxwing

_LATENCY_SAMPLES = 300
_HEAL_SAMPLES = 50


def create_topic(cluster: Waxwing, topic: str, **settings: int) -> None:
    web.call(cluster.addresses[0], "PUT", f"/v1/topics/{topic}", json.dumps(settings).encode())


def produce_path(topic: str, range_id: int, form: str = "raw") -> str:
    return f"/v1/topics/{topic}/records?format={form}&range={range_id}&timeout=50s"


def produce(cluster: Waxwing, paths: Sequence[str], body: bytes, requests: int, seconds: float) -> int:
    """Sends about that many requests, a thread to each path, or as many as time allows. Returns how many."""
    deadline, stop = time.monotonic() + seconds, Event()

    def lane(index: int) -> int:
        share, sent = len(range(index, requests, len(paths))), 0
        with closing(web.Connection(cluster.addresses[index % len(NODES)])) as connection:
            while sent < share and time.monotonic() < deadline and not stop.is_set():
                connection.call("POST", paths[index], body)
                sent += 1
        return sent

    with ThreadPoolExecutor(len(paths)) as pool:
        try:
            return sum(pool.map(lane, range(len(paths))))
        finally:
            stop.set()


def footprint(cluster: Waxwing, when: str) -> Figures:
    pids = cluster.pids()
    return {
        f"resident {when} (MiB)": usage.resident_mib(pids),
        f"anonymous {when} (MiB)": usage.anonymous_mib(pids),
        f"open files {when}": usage.open_files(pids),
    }


def settle(cluster: Waxwing, seconds: float) -> Figures:
    """Waits for the copies that sealing has left to be verified."""
    began = time.monotonic()
    while web.call(cluster.addresses[0], "GET", "/v1/cluster")["unsettled"] and time.monotonic() < began + seconds:
        time.sleep(0.5)
    return {"fill to all settled (s)": time.monotonic() - began}


def heal_passes(cluster: Waxwing) -> Figures:
    """Both passes, with nothing to do. It includes the request that asks for them."""
    times = []
    with closing(web.Connection(cluster.addresses[0])) as connection:
        for _ in range(_HEAL_SAMPLES):
            began = time.perf_counter()
            connection.call("POST", "/v1/cluster/heal")
            times.append((time.perf_counter() - began) * 1000)
    return {"quiet heal pass p50 (ms)": median(times)}


def at_rest(cluster: Waxwing, seconds: float) -> Figures:
    time.sleep(seconds / 2)
    return {"CPU at rest (% of a core)": usage.cpu_percent(cluster.pids(), seconds), **footprint(cluster, "at rest")}


def under_load(cluster: Waxwing, load: Callable[[], Figures]) -> Figures:
    with usage.peaks(cluster.pids(), 0.25, anonymous=usage.anonymous_mib, files=usage.open_files) as peak:
        figures = load()
    return {
        **figures,
        "peak anonymous under load (MiB)": peak["anonymous"],
        "peak open files under load": peak["files"],
    }


def latency(cluster: Waxwing, seconds: float) -> Figures:
    """One record in flight, to a new topic."""
    figures = cluster.append("waxwing", Shape(1), seconds / 4, seconds)
    return {f"produce {at}, new topic (ms)": figures[f"{at}_ms"] for at in ("p50", "p99")}


def latency_in(cluster: Waxwing, topic: str) -> Figures:
    """One record in flight to a given topic, through each node in turn. It includes Python's own time."""
    times = []
    for address in cluster.addresses:
        with closing(web.Connection(address)) as connection:
            for _ in range(_LATENCY_SAMPLES // len(NODES)):
                body, began = os.urandom(RECORD_BYTES), time.perf_counter()
                connection.call("POST", produce_path(topic, 0), body)
                times.append((time.perf_counter() - began) * 1000)
    return {"produce p50, same topic (ms)": median(times), "produce p99, same topic (ms)": quantiles(times, n=100)[98]}


def raft_folder(cluster: Waxwing) -> Figures:
    def size(node: str, pattern: str) -> float:
        total = 0
        for path in (cluster.folder / node / "raft").glob(pattern):
            # A new snapshot may be renamed meanwhile.
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total / MIB

    patterns = {"Raft folder (MiB)": "*", "Raft snapshot (MiB)": "snapshot"}
    return {name: max(size(node, pattern) for node in NODES) for name, pattern in patterns.items()}


def restart(cluster: Waxwing, topic: str) -> Figures:
    """Kills every node and starts them again."""
    cluster.stop()
    began = time.monotonic()
    for node in cluster.nodes.values():
        node.start()
    cluster.wait_until_ready()
    ready = time.monotonic() - began
    web.call(cluster.addresses[0], "POST", produce_path(topic, 0), b"again")
    times = {"restart to ready (s)": ready, "restart to first write (s)": time.monotonic() - began}
    return {**times, **footprint(cluster, "after restart")}
