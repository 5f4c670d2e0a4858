"""A small HTTP client."""

import http.client
import json
from typing import Any

from .common import BenchError


class Connection:
    """One kept-alive connection, for one thread."""

    def __init__(self, address: str, timeout: float = 60) -> None:
        self._http = http.client.HTTPConnection(address, timeout=timeout)

    def call(self, method: str, path: str, body: bytes | None = None) -> Any:
        try:
            self._http.request(method, path, body)
            response = self._http.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise BenchError(f"{method} {path}: {error!r}") from error
        if response.status >= 300:
            raise BenchError(f"{method} {path}: {response.status} {text.decode(errors='replace')}")
        return json.loads(text) if text.startswith(b"{") else None

    def close(self) -> None:
        self._http.close()


def call(address: str, method: str, path: str, body: bytes | None = None, timeout: float = 60) -> Any:
    connection = Connection(address, timeout)
    try:
        return connection.call(method, path, body)
    finally:
        connection.close()


def answers(address: str, path: str) -> bool:
    try:
        call(address, "GET", path, timeout=2)
    except BenchError:
        return False
    return True
