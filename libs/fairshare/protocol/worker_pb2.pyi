from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_COMPLETED: _ClassVar[Outcome]
    OUTCOME_FAILED: _ClassVar[Outcome]
    OUTCOME_OUT_OF_MEMORY: _ClassVar[Outcome]
    OUTCOME_STOPPED: _ClassVar[Outcome]
    OUTCOME_TIMED_OUT: _ClassVar[Outcome]
    OUTCOME_DRAINED: _ClassVar[Outcome]
    OUTCOME_LOST: _ClassVar[Outcome]
    OUTCOME_AGENT_CANNOT_START: _ClassVar[Outcome]
    OUTCOME_JOB_CANNOT_START: _ClassVar[Outcome]
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_COMPLETED: Outcome
OUTCOME_FAILED: Outcome
OUTCOME_OUT_OF_MEMORY: Outcome
OUTCOME_STOPPED: Outcome
OUTCOME_TIMED_OUT: Outcome
OUTCOME_DRAINED: Outcome
OUTCOME_LOST: Outcome
OUTCOME_AGENT_CANNOT_START: Outcome
OUTCOME_JOB_CANNOT_START: Outcome

class AgentFrame(_message.Message):
    __slots__ = ("hello", "logs", "declined", "started", "heartbeats", "finished", "ready", "leaving")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    HEARTBEATS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    logs: _containers.RepeatedCompositeFieldContainer[Logs]
    declined: _containers.RepeatedCompositeFieldContainer[Decline]
    started: _containers.RepeatedCompositeFieldContainer[Started]
    heartbeats: _containers.RepeatedCompositeFieldContainer[Heartbeat]
    finished: _containers.RepeatedCompositeFieldContainer[Finished]
    ready: _containers.RepeatedScalarFieldContainer[int]
    leaving: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., logs: _Optional[_Iterable[_Union[Logs, _Mapping]]] = ..., declined: _Optional[_Iterable[_Union[Decline, _Mapping]]] = ..., started: _Optional[_Iterable[_Union[Started, _Mapping]]] = ..., heartbeats: _Optional[_Iterable[_Union[Heartbeat, _Mapping]]] = ..., finished: _Optional[_Iterable[_Union[Finished, _Mapping]]] = ..., ready: _Optional[_Iterable[int]] = ..., leaving: _Optional[bool] = ...) -> None: ...

class DispatcherFrame(_message.Message):
    __slots__ = ("welcome", "confirmed", "rejected", "cancels", "assigned")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    CANCELS_FIELD_NUMBER: _ClassVar[int]
    ASSIGNED_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    confirmed: _containers.RepeatedCompositeFieldContainer[Confirmed]
    rejected: _containers.RepeatedCompositeFieldContainer[Reject]
    cancels: _containers.RepeatedCompositeFieldContainer[Cancel]
    assigned: _containers.RepeatedCompositeFieldContainer[Assign]
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., confirmed: _Optional[_Iterable[_Union[Confirmed, _Mapping]]] = ..., rejected: _Optional[_Iterable[_Union[Reject, _Mapping]]] = ..., cancels: _Optional[_Iterable[_Union[Cancel, _Mapping]]] = ..., assigned: _Optional[_Iterable[_Union[Assign, _Mapping]]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("agent", "instance", "slot_sizes", "attempts", "host", "seq", "features")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    SLOT_SIZES_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    agent: str
    instance: str
    slot_sizes: _containers.RepeatedScalarFieldContainer[str]
    attempts: _containers.RepeatedCompositeFieldContainer[Attempt]
    host: str
    seq: int
    features: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, agent: _Optional[str] = ..., instance: _Optional[str] = ..., slot_sizes: _Optional[_Iterable[str]] = ..., attempts: _Optional[_Iterable[_Union[Attempt, _Mapping]]] = ..., host: _Optional[str] = ..., seq: _Optional[int] = ..., features: _Optional[_Iterable[str]] = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("slot", "job", "attempt")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("heartbeat_interval_ms", "self_kill_after_ms", "cancel_grace_ms", "max_result_bytes", "max_progress_bytes", "max_nesting", "max_log_bytes")
    HEARTBEAT_INTERVAL_MS_FIELD_NUMBER: _ClassVar[int]
    SELF_KILL_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_GRACE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_PROGRESS_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_NESTING_FIELD_NUMBER: _ClassVar[int]
    MAX_LOG_BYTES_FIELD_NUMBER: _ClassVar[int]
    heartbeat_interval_ms: int
    self_kill_after_ms: int
    cancel_grace_ms: int
    max_result_bytes: int
    max_progress_bytes: int
    max_nesting: int
    max_log_bytes: int
    def __init__(self, heartbeat_interval_ms: _Optional[int] = ..., self_kill_after_ms: _Optional[int] = ..., cancel_grace_ms: _Optional[int] = ..., max_result_bytes: _Optional[int] = ..., max_progress_bytes: _Optional[int] = ..., max_nesting: _Optional[int] = ..., max_log_bytes: _Optional[int] = ...) -> None: ...

class Assign(_message.Message):
    __slots__ = ("slot", "job", "attempt", "tenant", "timeout_ms", "spec", "payload", "traceparent", "prepare")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    PREPARE_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    tenant: str
    timeout_ms: int
    spec: Spec
    payload: bytes
    traceparent: str
    prepare: Prepare
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., tenant: _Optional[str] = ..., timeout_ms: _Optional[int] = ..., spec: _Optional[_Union[Spec, _Mapping]] = ..., payload: _Optional[bytes] = ..., traceparent: _Optional[str] = ..., prepare: _Optional[_Union[Prepare, _Mapping]] = ...) -> None: ...

class Spec(_message.Message):
    __slots__ = ("type", "image", "command", "env", "secret_env", "network", "memory_bytes", "millicpus", "args", "user", "workdir", "disk_bytes")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    SECRET_ENV_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MILLICPUS_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    type: str
    image: str
    command: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.ScalarMap[str, str]
    secret_env: _containers.RepeatedScalarFieldContainer[str]
    network: str
    memory_bytes: int
    millicpus: int
    args: _containers.RepeatedScalarFieldContainer[str]
    user: str
    workdir: str
    disk_bytes: int
    def __init__(self, type: _Optional[str] = ..., image: _Optional[str] = ..., command: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., secret_env: _Optional[_Iterable[str]] = ..., network: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., millicpus: _Optional[int] = ..., args: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ..., workdir: _Optional[str] = ..., disk_bytes: _Optional[int] = ...) -> None: ...

class Prepare(_message.Message):
    __slots__ = ("url", "headers", "body")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    URL_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    url: str
    headers: _containers.ScalarMap[str, str]
    body: bytes
    def __init__(self, url: _Optional[str] = ..., headers: _Optional[_Mapping[str, str]] = ..., body: _Optional[bytes] = ...) -> None: ...

class Started(_message.Message):
    __slots__ = ("slot", "job", "attempt", "seq", "image_digest")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    IMAGE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    seq: int
    image_digest: str
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., seq: _Optional[int] = ..., image_digest: _Optional[str] = ...) -> None: ...

class Decline(_message.Message):
    __slots__ = ("slot", "job", "attempt", "error")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    error: str
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("slot", "job", "attempt", "seq", "cpu_ms", "progress")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    CPU_MS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    seq: int
    cpu_ms: int
    progress: bytes
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., seq: _Optional[int] = ..., cpu_ms: _Optional[int] = ..., progress: _Optional[bytes] = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("slot", "job", "attempt", "seq", "outcome", "cpu_ms", "cpu_sampled", "peak_memory_bytes", "exit_code", "result", "progress", "error", "permanent", "error_code", "retry_after_ms")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    CPU_MS_FIELD_NUMBER: _ClassVar[int]
    CPU_SAMPLED_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PERMANENT_FIELD_NUMBER: _ClassVar[int]
    ERROR_CODE_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    seq: int
    outcome: Outcome
    cpu_ms: int
    cpu_sampled: bool
    peak_memory_bytes: int
    exit_code: int
    result: bytes
    progress: bytes
    error: str
    permanent: bool
    error_code: str
    retry_after_ms: int
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., seq: _Optional[int] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., cpu_ms: _Optional[int] = ..., cpu_sampled: _Optional[bool] = ..., peak_memory_bytes: _Optional[int] = ..., exit_code: _Optional[int] = ..., result: _Optional[bytes] = ..., progress: _Optional[bytes] = ..., error: _Optional[str] = ..., permanent: _Optional[bool] = ..., error_code: _Optional[str] = ..., retry_after_ms: _Optional[int] = ...) -> None: ...

class Logs(_message.Message):
    __slots__ = ("slot", "job", "attempt", "offset", "data")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    offset: int
    data: bytes
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Confirmed(_message.Message):
    __slots__ = ("slot", "job", "attempt", "seq")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    seq: int
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., seq: _Optional[int] = ...) -> None: ...

class Reject(_message.Message):
    __slots__ = ("slot", "job", "attempt")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ...) -> None: ...

class Cancel(_message.Message):
    __slots__ = ("slot", "job", "attempt", "reason", "grace_ms")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    GRACE_MS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    job: str
    attempt: int
    reason: str
    grace_ms: int
    def __init__(self, slot: _Optional[int] = ..., job: _Optional[str] = ..., attempt: _Optional[int] = ..., reason: _Optional[str] = ..., grace_ms: _Optional[int] = ...) -> None: ...
