"""Errors, grouped by who must act. Each service translates them once, at its edge."""


class FairshareError(Exception):
    """An expected failure whose message names the cause and, where there is one, the remedy."""


class InvalidError(FairshareError):
    """The caller must change the input."""


class NotFoundError(FairshareError):
    """The object does not exist, or belongs to someone else."""


class ConflictError(FairshareError):
    """The object's current state does not allow this."""


class SetupError(FairshareError):
    """The operator must fix the environment: an address, a port, a certificate, the schema."""


class UnavailableError(FairshareError):
    """An outage. The same call may succeed later."""
