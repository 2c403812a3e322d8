"""The limits that a container's failure can be traced to, each with the setting that lifts it."""

import re

from fairshare_agent.docker.lockdown import Lockdown
from fairshare_agent.sandbox.failure import Limit

_FULL = r"no space left|\bENOSPC\b|disk quota exceeded|\bEDQUOT\b|disk is full"
_MISSING = r"no such file|not found|\bENOENT\b|no module named|can(no|')t (open|find)|does not exist"
_DENIED = (
    r"permission denied|operation not permitted|\bEACCES\b|\bEPERM\b|AccessDenied"
    r"|are you root|must be (run as )?root|superuser"
)
_NO_PROCESS = (
    r"(can(no|')t|unable to|failed to) (fork|(start|create) (a )?(new )?(native |OS )?thread)"
    r"|fork: (retry|resource)|pthread_create|\[Errno 11\]|spawn \S+ EAGAIN"
)
_NO_NETWORK = (
    r"network is unreachable|\bENETUNREACH\b|\bEAI_AGAIN\b|\bENOTFOUND\b|name resolution|failure resolving"
    r"|(could not|unable to|failed to) resolve|name or service not known|bad address '|no such host"
    r"|UnknownHost|dial tcp: lookup|\[Errno -[23]\]"
)


def limits_of(lockdown: Lockdown) -> list[Limit]:
    spec, survey = lockdown.spec, lockdown.survey
    limits = [
        Limit(
            f"a file may hold {lockdown.file_bytes:,} bytes; a larger `disk` on the type allows more",
            r"file too large|\bEFBIG\b|file size limit exceeded",
            exit_code=153,
        ),
        Limit(
            f"/dev/shm may hold the slot's memory, {spec.memory_bytes:,} bytes, and a file that is mapped "
            "into memory must fit its folder; a larger `size` or `disk` allows more",
            r"bus error",
            exit_code=135,
        ),
        Limit(
            f"a job may have {lockdown.host.settings.max_pids:,} processes and threads; "
            "the agent's FAIRSHARE_MAX_PIDS allows more",
            _NO_PROCESS,
        ),
    ]
    if spec.disk_bytes:
        limits.append(Limit(f"the type's `disk` is {spec.disk_bytes:,} bytes", _FULL))
    else:
        limits += _limits_without_disk(lockdown)
    if lockdown.offline:
        limits.append(Limit("a job has no network unless its type sets `network`", _NO_NETWORK))
    if survey.user.uid != 0:
        # A program that misses a model under /root tries to download it.
        words = f"{_DENIED}|{_MISSING}|{_NO_NETWORK}" if survey.shut_out_of_root else _DENIED
        limits.append(Limit(user_advice(lockdown), words, exit_code=126))
    else:
        advice = "even as root, a job lacks capabilities such as NET_RAW and MKNOD, and no setting gives them"
        limits.append(Limit(advice, r"operation not permitted|\bEPERM\b"))
    return limits


def user_advice(lockdown: Lockdown) -> str:
    survey = lockdown.survey
    shut_out = ", who cannot read what the image has under /root" if survey.shut_out_of_root else ""
    return f'the job runs as user {survey.user.uid}{shut_out}; the type can set `user`, as in user = "root"'


def _limits_without_disk(lockdown: Lockdown) -> list[Limit]:
    return [
        Limit(
            "the image is read-only unless the type sets `disk`; /tmp is writable, and may be the `workdir`",
            r"read-?only (file ?system|database)|\bEROFS\b",
        ),
        Limit(
            f"/tmp and each VOLUME may hold {lockdown.scratch_bytes:,} bytes, in memory; "
            "the type's `disk` puts them on disk",
            _FULL,
        ),
        *(Limit(hidden_advice(folder), _missing_from(lockdown, folder)) for folder in lockdown.hidden),
    ]


def hidden_advice(folder: str) -> str:
    return f"the image's files in {folder} are hidden by empty scratch space unless the type sets `disk`"


def _missing_from(lockdown: Lockdown, folder: str) -> str:
    return _MISSING if lockdown.lies_in(".", folder) else rf"^(?=.*{re.escape(folder)}\b).*({_MISSING})"
