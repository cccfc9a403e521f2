"""The base of every value that is passed between processes or stored."""

from pydantic import BaseModel, ConfigDict, field_validator


class Frozen(BaseModel):
    """An immutable value that validates its fields and survives JSON."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class Form(Frozen):
    """What a user has typed into fields, of which a blank one is not given."""

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return (value.strip() or None) if isinstance(value, str) else value


class Stored(Frozen):
    """A value that is kept as JSON, and so is read by later releases.

    A new field needs a default. A renamed field lists its old name in `AliasChoices`. A field
    that has been dropped is ignored.
    """

    model_config = ConfigDict(extra="ignore")
