"""The worker protocol of `worker.proto`, and the transport settings that both ends must agree on."""

import os

# We fork only to exec. gRPC's fork handlers would restart its threads in that child, which can crash it.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

SERVICE = "fairshare.worker.v1.Dispatcher"
METHOD = "Work"

MAX_FRAME_BYTES = 4 * 1024 * 1024

MAX_AGENT_SLOTS = 20_000
"""A Hello names every slot and attempt, and must fit one frame."""

GRPC_OPTIONS: list[tuple[str, int]] = [
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # A server that allows less than its clients' ping rate closes them with `too_many_pings`.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
