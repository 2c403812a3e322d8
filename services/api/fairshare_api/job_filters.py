"""The query parameters that choose jobs, for the list and for bulk cancel and retry."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fairshare.config.fields import Model, Name
from fairshare.core.lifecycle import State
from fairshare.store.job_search import JobFilter
from fairshare_api.parameters import Id, PageSize, Time, epoch_ms

Label = Annotated[str, Field(pattern=r"^[^=\x00]+=[^\x00]*$", max_length=321)]


class Filters(Model):
    state: list[State] = []
    """Any of these states."""
    type: Name | None = None
    label: Annotated[list[Label], Field(max_length=32)] = []
    """All of these, each as `name=value`. Put the rarest first."""
    batch: Id | None = None
    created_after: Time | None = None
    """At this time or later."""
    created_before: Time | None = None
    cursor: Id | None = None
    """The `next_cursor` of the reply before."""

    def of_tenant(self, tenant_id: int | None) -> JobFilter:
        return JobFilter(
            tenant_id,
            frozenset(self.state or State),
            self.type,
            self.batch,
            self.label,
            None if self.created_after is None else epoch_ms(self.created_after),
            None if self.created_before is None else epoch_ms(self.created_before),
        )


class AdminFilters(Filters):
    tenant: Name | None = None


class Choice(Filters):
    """The jobs of a bulk call."""

    all: bool = False
    """Needed in place of a filter to choose every job."""

    @model_validator(mode="after")
    def _is_deliberate(self) -> Self:
        # A proxy that merges slashes turns /jobs//cancel, made from an empty id, into a bulk call.
        if not self.model_dump(exclude_defaults=True, exclude={"cursor"}):
            raise ValueError("give a filter, or all=true to choose every job")
        return self


class AdminChoice(Choice, AdminFilters):
    pass


class Listing(Filters):
    limit: PageSize = 100


class AdminListing(Listing, AdminFilters):
    pass
