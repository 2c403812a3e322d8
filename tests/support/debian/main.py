"""Shares an array with a pool of processes, and fetches their answer from a helper server on localhost."""

import json
import multiprocessing
import os
import socket
import tempfile
import threading
import urllib.request
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import numpy as np

SHAPE = (4, 3_125_000)
"""100 MB of floats."""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def row_sum(name, row):
    memory = SharedMemory(name)
    return float(np.ndarray(SHAPE, buffer=memory.buf)[row].sum())


def main():
    memory = SharedMemory(create=True, size=8 * SHAPE[0] * SHAPE[1])
    np.ndarray(SHAPE, buffer=memory.buf)[:] = np.arange(SHAPE[0])[:, None]
    with multiprocessing.Pool(2) as pool:
        sums = pool.map(partial(row_sum, memory.name), range(SHAPE[0]))
    memory.unlink()

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "answer").write_text(json.dumps({"sums": sums}))
        server = HTTPServer(("", 0), partial(QuietHandler, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for host in ("localhost", socket.gethostname()):
            with urllib.request.urlopen(f"http://{host}:{server.server_port}/answer") as reply:
                answer = reply.read().decode()
    print(answer)
    if "FAIRSHARE_RESULT" in os.environ:
        Path(os.environ["FAIRSHARE_RESULT"]).write_text(answer)


if __name__ == "__main__":
    main()
