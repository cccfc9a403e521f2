"""The `[oidc]` table of the settings, for single sign-on."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator, model_validator

from densa.frozen import Frozen


class Oidc(Frozen):
    issuer: str
    client_id: str
    client_secret: SecretStr
    scope: str = "openid profile email"
    groups_claim: str = "groups"
    admins: tuple[str, ...] = ()
    labellers: tuple[str, ...] = ()
    viewers: tuple[str, ...] = ()

    @field_validator("issuer")
    @classmethod
    def _encrypted(cls, issuer: str) -> str:
        url = urlsplit(issuer)
        is_local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
        if not (is_local or (url.scheme == "https" and url.hostname)):
            raise ValueError("must start with https://")
        return issuer

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if "openid" not in self.scope.split():
            raise ValueError("scope must include openid")
        if not (self.admins or self.labellers or self.viewers):
            raise ValueError("name a group in admins, labellers or viewers")
        return self
