"""PUT and PATCH bodies, derived from the settings that they change."""

from typing import Annotated, Any, TypeVar

from fastapi import Body
from pydantic import BeforeValidator, Field, ValidationError, create_model

from fairshare.config.fields import Model, describe
from fairshare.errors import InvalidError

Settings = TypeVar("Settings", bound=Model)


def put_of(model: type[Model], shown: type[Model]) -> object:
    """`model`, ignoring the fields that `shown` adds, so that a reply can be edited and sent back."""
    read_only = shown.model_fields.keys() - model.model_fields.keys()

    def writable(body: object) -> object:
        return {key: body[key] for key in body if key not in read_only} if isinstance(body, dict) else body

    return Annotated[model, BeforeValidator(writable), Body()]


def patch_of(model: type[Model]) -> type[Model]:
    """The same fields under the same rules, but any may be left out."""
    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        # A factory, since a plain default would show in the schema as if leaving a field out reset it.
        optional = Field(default_factory=lambda: None, description=field.description)
        fields[name] = Annotated[field.annotation, *field.metadata, optional]
    return create_model(f"{model.__name__}Patch", __base__=Model, **fields)


def patched(settings: Settings, patch: Model) -> Settings:
    """The whole is checked again, since a change may contradict a field that stays."""
    changes = {name: getattr(patch, name) for name in patch.model_fields_set}
    try:
        return settings.model_validate(dict(settings) | changes)
    except ValidationError as error:
        raise InvalidError(describe(error)) from None
