"""Runs a command with each fsync and fdatasync held up first: `delay_syncs.py MILLISECONDS COMMAND...`.

A seccomp filter has the kernel report those two calls to a second process, which lets each go on after the delay.
Syncs on different threads wait side by side, and no other call is touched. This process becomes the command, so it is
watched and killed as usual, and the second one ends with it.

The usual tools would not be fair. A preloaded library misses Go, which does without libc. `strace --inject` stops a
new thread at every system call until its first sync, even with `--seccomp-bpf`, which slows every network thread.
"""

import ctypes
import fcntl
import os
import platform
import select
import signal
import struct
import sys
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple


class SystemCalls(NamedTuple):
    seccomp: int
    fsync: int
    fdatasync: int


class HeldSync(NamedTuple):
    id: int
    until: float


_SYSTEM_CALLS = {"x86_64": SystemCalls(317, 74, 75), "aarch64": SystemCalls(277, 82, 83)}

# From linux/prctl.h, linux/filter.h and linux/seccomp.h.
_PR_SET_NO_NEW_PRIVS = 38
_BPF_LOAD_WORD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_RETURN = 0x06
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW = 1 << 2
_FLAG_NEW_LISTENER = 1 << 3
_FLAG_WAIT_KILLABLE_RECV = 1 << 5
_RET_ALLOW = 0x7FFF0000
_RET_USER_NOTIF = 0x7FC00000
_NOTIF_RECV = 0xC0502100
_NOTIF_SEND = 0xC0182101
_NOTIF_BYTES = 80
_NOTIF_FLAG_CONTINUE = 1


def main() -> None:
    milliseconds, *command = sys.argv[1:]
    ended = os.pidfd_open(os.getpid())
    listener = _report_syncs()
    if os.fork() == 0:
        _hold_syncs(listener, ended, float(milliseconds) / 1000)
        return
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


def _report_syncs() -> int:
    """Installs the filter, and returns the descriptor on which the syncs are reported."""
    calls = _SYSTEM_CALLS.get(platform.machine())
    if calls is None:
        sys.exit(f"syncs can be slowed only on {' and '.join(_SYSTEM_CALLS)}")
    # Each is an operation, how many to skip if true, how many if false, and an operand. Word 0 is the call's number.
    instructions = [
        (_BPF_LOAD_WORD, 0, 0, 0),
        (_BPF_JUMP_IF_EQUAL, 2, 0, calls.fsync),
        (_BPF_JUMP_IF_EQUAL, 1, 0, calls.fdatasync),
        (_BPF_RETURN, 0, 0, _RET_ALLOW),
        (_BPF_RETURN, 0, 0, _RET_USER_NOTIF),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    # With these a signal does not restart a held sync, and the filter does not change how the CPU speculates.
    flags = _FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE_RECV | _FLAG_SPEC_ALLOW

    libc = ctypes.CDLL(None, use_errno=True)
    _checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    listener = _checked(libc.syscall(calls.seccomp, _SET_MODE_FILTER, flags, program))
    os.set_inheritable(listener, False)
    return listener


def _checked(result: int) -> int:
    if result < 0:
        sys.exit(f"cannot slow syncs, which needs seccomp and Linux 5.19: {os.strerror(ctypes.get_errno())}")
    return result


def _hold_syncs(listener: int, ended: int, seconds: float) -> None:
    """Lets each sync go on `seconds` after it was reported, until the command has ended."""
    # A thread waits for one sync at a time, so this holds no more than the command has threads.
    held: deque[HeldSync] = deque()
    while True:
        timeout = max(held[0].until - time.monotonic(), 0) if held else None
        ready, _, _ = select.select([listener, ended], [], [], timeout)
        if ended in ready:
            return
        # A sync is not found if a signal took its thread away in the meantime.
        with suppress(FileNotFoundError):
            if listener in ready:
                notification = fcntl.ioctl(listener, _NOTIF_RECV, bytes(_NOTIF_BYTES))
                (sync_id,) = struct.unpack_from("Q", notification)
                held.append(HeldSync(sync_id, time.monotonic() + seconds))
            while held and held[0].until <= time.monotonic():
                fcntl.ioctl(listener, _NOTIF_SEND, struct.pack("QqiI", held.popleft().id, 0, 0, _NOTIF_FLAG_CONTINUE))


if __name__ == "__main__":
    main()
