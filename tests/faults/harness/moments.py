"""Moments in a service's talk with Postgres, told from the wire. Each is a condition for `Link.trap`."""

_READY_IN_TRANSACTION = b"Z\0\0\0\x05T"
_READY_AND_IDLE = b"Z\0\0\0\x05I"
_PARSED = b"1\0\0\0\x04"
_FLUSH = b"H\0\0\0\x04"

SUBMIT_MARK = "serial"
"""A field of every payload of the load."""


def on_taking_the_lock(connection, reply):
    return b"scheduler_state" in connection.request and reply.endswith(_READY_IN_TRANSACTION)


def in_a_transaction(_connection, reply):
    return reply.endswith(_READY_IN_TRANSACTION)


def in_a_statement(connection, reply):
    """Between preparing and running one inside a transaction, where none of Postgres's timeouts applies."""
    return (
        connection.previous_reply.endswith(_READY_IN_TRANSACTION)
        and connection.request.endswith(_FLUSH)
        and reply.startswith(_PARSED)
    )


def after_a_commit(_connection, reply):
    return b"COMMIT\0" in reply


def after_a_submit(connection, reply):
    return f'"{SUBMIT_MARK}"'.encode() in connection.request and reply.endswith(_READY_AND_IDLE)
