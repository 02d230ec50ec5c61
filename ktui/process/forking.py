"""The fork server's process: it imports libraries, forks children, and reports how they end.

Its arguments are the descriptor of its request socket, and the most libraries that it may import.
Its standard input is a file of pickled `Preload` values, of which the last one counts.
"""

import contextlib
import gc
import io
import os
import pickle
import select
import signal
import socket
import struct
import sys
import traceback
from typing import NoReturn

from ktui.process import child
from ktui.process.framing import HEADER_BYTES, frame
from ktui.process.preloading import Preload, import_modules

EXIT_STATUS = struct.Struct("i")
DESCRIPTORS_A_REQUEST = 4


class Forker:
    """Forks a child for each request, until the parent closes the request socket."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._status_descriptors: dict[int, int] = {}
        """By each living child's process id: where to write its exit status."""
        self._signals, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._signal_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        poller = select.poll()
        poller.register(self._requests, select.POLLIN)
        poller.register(self._signals, select.POLLIN)
        while True:
            ready = dict(poller.poll())
            if self._signals in ready:
                os.read(self._signals, select.PIPE_BUF)
                self._report_ended_children()
                continue
            message, descriptors, _, _ = socket.recv_fds(self._requests, 1, DESCRIPTORS_A_REQUEST)
            if not message:
                return
            self._fork(*descriptors)

    def _fork(self, link: int, deadline: int, output: int, status: int) -> None:
        pid = os.fork()
        if pid == 0:
            os.close(status)
            self._let_go_in_child()
            _run_child(socket.socket(fileno=link), deadline, output)
        self._status_descriptors[pid] = status
        for descriptor in (link, deadline, output):
            os.close(descriptor)

    def _let_go_in_child(self) -> None:
        """Drop the server's signal handler and descriptors, which a new child has inherited."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        self._requests.close()
        for descriptor in (self._signals, self._signal_writer, *self._status_descriptors.values()):
            os.close(descriptor)

    def _report_ended_children(self) -> None:
        for pid in list(self._status_descriptors):
            ended_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if not ended_pid:
                continue
            descriptor = self._status_descriptors.pop(pid)
            with contextlib.suppress(ConnectionError):  # Its supervisor has stopped listening.
                os.write(descriptor, EXIT_STATUS.pack(os.waitstatus_to_exitcode(wait_status)))
            os.close(descriptor)


def _run_child(link: socket.socket, deadline: int, output: int) -> NoReturn:
    """Serve the supervisor's calls. Whatever happens, never return into the server's loop."""
    try:
        os.dup2(output, sys.stdout.fileno())
        os.dup2(output, sys.stderr.fileno())
        os.close(output)
        role = _join_supervisor(link)
        child.serve(link, deadline, role)
    except SystemExit as ending:
        os._exit(ending.code if isinstance(ending.code, int) else 1)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _join_supervisor(link: socket.socket) -> str:
    """Take on the process group and the variables that the supervisor sends. Returns the role."""
    size = int.from_bytes(link.recv(HEADER_BYTES, socket.MSG_WAITALL))
    group_id, environment, role = pickle.loads(link.recv(size, socket.MSG_WAITALL))
    os.setpgid(0, group_id)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = [role]
    link.sendall(frame((os.getpid(), None)))
    return str(role)


def _import_or_start_over(library_count: int) -> None:
    """Import the modules. After a library that cannot be forked, start over and stop before it."""
    unsafe_index = import_modules(_latest_preload(), library_count)
    if unsafe_index is not None:
        os.execv(sys.executable, [*sys.orig_argv[:-1], str(unsafe_index)])


def _latest_preload() -> Preload:
    """The last complete `Preload` in the standard input, to which the parent may be appending."""
    descriptor = sys.stdin.fileno()
    pickles = io.BytesIO(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    preload: Preload = pickle.load(pickles)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            preload = pickle.load(pickles)
    return preload


def main() -> None:
    child.set_process_name("ForkServer")
    requests = socket.socket(fileno=int(sys.argv[1]))
    library_count = int(sys.argv[2])
    _import_or_start_over(library_count)
    if not requests.recv(1, socket.MSG_PEEK):  # Until its first request, the parent may add more.
        os._exit(0)
    _import_or_start_over(library_count)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    sys.stdout.flush()
    gc.freeze()  # A collection in a child would otherwise copy every page that holds an object.
    Forker(requests).run()
    os._exit(0)


if __name__ == "__main__":
    main()
