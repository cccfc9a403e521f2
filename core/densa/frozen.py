"""The base of every value that is passed between processes or stored."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """An immutable value that validates its fields and survives JSON."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class Stored(Frozen):
    """A value that is kept as JSON, and so is read by later releases.

    A new field needs a default. A renamed field lists its old name in `AliasChoices`. A field
    that has been dropped is ignored.
    """

    model_config = ConfigDict(extra="ignore")
