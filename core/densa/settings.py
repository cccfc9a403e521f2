"""Settings: flags first, then `DENSA_*` variables, then the TOML file."""

import os
import re
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from enum import StrEnum
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    DirectoryPath,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from densa.dicom.image_rules import ImageRule
from densa.errors import DensaError, explain
from densa.frozen import Frozen
from densa.grading.assembly import Grouping
from densa.grading.selection import BETWEEN_SCANNERS
from densa.grading.terms import ImageType, ReportFormat
from densa.hl7_settings import Hl7
from densa.oidc_settings import Oidc

WEB_SENDER = "DICOMWEB"
CONSOLE_SENDER = "CONSOLE"
PULL_SENDER = "DENSA-PULL"
WEBHOOK, _HL7 = "webhook+", "hl7://"
_AE_TITLE = r"[!-\[\]-~][ -\[\]-~]{0,15}"

Port = Annotated[int, Field(ge=1, le=65535)]
Words = Annotated[
    tuple[str, ...],
    NoDecode,
    BeforeValidator(
        lambda value: (
            [word.strip() for word in value.split(",") if word.strip()]
            if isinstance(value, str)
            else value
        )
    ),
]
Secrets = Annotated[
    tuple[SecretStr, ...],
    NoDecode,
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
]
"""URLs, which may hold commas."""


class Transport(StrEnum):
    DIMSE = "C-STORE"
    WEB = "STOW-RS"
    FOLDER = "folder"
    HL7 = "HL7"
    WEBHOOK = "webhook"


class Peer(Frozen):
    """Another system: `AET@HOST:PORT`, a DICOMweb base URL, an absolute folder,
    `hl7://HOST:PORT`, or a webhook's URL after `webhook+`."""

    address: str
    tls: bool = False
    token: SecretStr | None = None
    username: str | None = None
    password: SecretStr | None = None
    token_url: str | None = Field(None, pattern="^https?://[^@]+$")
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        oauth = self.token_url, self.client_id, self.client_secret
        if (any(oauth) or self.scope) and not all(oauth):
            raise ValueError("OAuth needs token_url, client_id and client_secret together")
        if self.token_url and (self.token or self.username):
            raise ValueError("token_url cannot go with token or username")
        return self

    @field_validator("address")
    @classmethod
    def _well_formed(cls, address: str) -> str:
        if address.startswith(_HL7):
            found = re.fullmatch(rf"{_HL7}[^\s/@]+:(\d+)/?", address)
            if not found or not 0 < int(found[1]) < 2**16:
                raise ValueError(f"{address} is not hl7://HOST:PORT")
        elif re.match(r"(webhook\+)?https?://", address):
            if urlsplit(address).username or not urlsplit(address).hostname:
                raise ValueError("a URL needs a host; credentials go in username and password")
        elif not address.startswith("/"):
            found = re.fullmatch(rf"{_AE_TITLE}@\S+:(\d+)", address)
            if not found or not 0 < int(found[1]) < 2**16:
                raise ValueError(f"{address} is not AET@HOST:PORT, a URL or an absolute folder")
        return address

    @property
    def transport(self) -> Transport:
        if self.address.startswith("/"):
            return Transport.FOLDER
        if self.address.startswith(_HL7):
            return Transport.HL7
        if self.address.startswith(f"{WEBHOOK}http"):
            return Transport.WEBHOOK
        return Transport.WEB if re.match(r"https?://", self.address) else Transport.DIMSE

    @property
    def dimse_address(self) -> tuple[str, str, int]:
        title, _, place = self.address.rpartition("@")
        host, _, port = place.rpartition(":")
        return title, host.strip("[]"), int(port)


class Destination(Peer):
    name: str = Field(default_factory=lambda fields: fields.get("address", ""))
    reports: tuple[Literal["tid1500", "tid1500-text", "cad-sr", "scorecard"], ...] = Field(
        ("tid1500",), min_length=1
    )
    codes: Literal["sct", "srt"] = "sct"
    not_assessed: bool = False
    reject_superseded: bool = False
    senders: Words = ()
    scanners: Words = ()
    image_types: tuple[ImageType, ...] = ()
    hl7: Hl7 = Hl7()

    @model_validator(mode="after")
    def _fits_transport(self) -> Self:
        if self.takes_messages and (self.reject_superseded or self.reports != ("tid1500",)):
            raise ValueError("reports and reject_superseded are for DICOM destinations")
        if self.hl7 != Hl7() and self.transport is not Transport.HL7:
            raise ValueError("the hl7 table is for an address that starts with hl7://")
        return self

    @property
    def takes_messages(self) -> bool:
        """It gets the result as a message, and no DICOM objects."""
        return self.transport in (Transport.HL7, Transport.WEBHOOK)

    @property
    def formats(self) -> set[ReportFormat]:
        if self.takes_messages:
            return set()
        legacy = {"cad-sr": ReportFormat.CAD_SR_SRT} if self.codes == "srt" else {}
        return {legacy.get(name) or ReportFormat(name) for name in self.reports}

    def takes(self, senders: Collection[str]) -> bool:
        """Trials and pulled exams reach only a destination that asks for them."""
        if self.senders:
            return any(sender in self.senders for sender in senders)
        return any(sender not in (CONSOLE_SENDER, PULL_SENDER) for sender in senders)

    def has_accepted(self, scanner: str, image_type: str) -> bool:
        """Whether the site has accepted such exams. One from two scanners needs both."""
        accepted = {name.casefold() for name in self.scanners}
        used = set(scanner.casefold().split(BETWEEN_SCANNERS))
        is_of_type = not self.image_types or image_type in self.image_types
        return is_of_type and (not accepted or used <= accepted)


Share = Annotated[float, Field(ge=0, le=1)]


class Acceptance(Frozen):
    """The least agreement with its radiologists that the site accepts. 0 asks for nothing."""

    min_studies: PositiveInt = 50
    kappa_linear: Share = 0.5
    same_category: Share = 0
    dense_sensitivity: Share = 0.7
    dense_specificity: Share = 0.7
    recall_d: Share = 0


class Tls(Frozen):
    certificate: FilePath | None = None
    key: FilePath | None = None
    authority: FilePath | None = None
    dicom: bool = False
    http: bool = False
    require_client_certificate: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.dicom or self.http) and not self.certificate:
            raise ValueError("listening with TLS needs a certificate")
        if self.require_client_certificate and not (self.authority and self.dicom):
            raise ValueError("require_client_certificate needs an authority and dicom = true")
        return self


class Settings(BaseSettings):
    """`config/densa.toml` describes each."""

    model_config = SettingsConfigDict(
        env_prefix="DENSA_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    data_dir: Path = Path("densa-data")
    ae_title: str = Field("DENSA", pattern=f"^{_AE_TITLE}$")
    dicom_host: str = "127.0.0.1"
    dicom_port: Port = 11112
    allowed_senders: Words = ()
    http_host: str = "127.0.0.1"
    http_port: Port = 8080
    api_token: SecretStr | None = None
    console_url: str | None = Field(None, pattern=r"^https?://[^/\s@]+/?$")
    tls: Tls = Tls()
    oidc: Oidc | None = None

    send_to: Words = ()
    destinations: tuple[Destination, ...] = ()
    send_seconds: PositiveFloat = 30

    quiet_seconds: float = Field(30, ge=0)
    group_by: Grouping = Grouping.STUDY
    image_rules: tuple[ImageRule, ...] = ()
    max_age_days: PositiveInt | None = None
    retention_days: float = Field(7, ge=0)
    unresolved_retention_days: float = Field(90, ge=0)
    identity_retention_days: float | None = Field(None, ge=0)

    model: str | None = None
    device: str = "auto"
    workers: PositiveInt | None = None
    job_seconds: PositiveFloat = 60
    lease_seconds: float = Field(15, ge=1)
    broker: SecretStr | None = None
    node: str | None = Field(None, pattern="^https?://")

    disk_reserve_mb: int = Field(1024, ge=0)
    max_object_mb: PositiveInt = 4096
    max_request_mb: PositiveInt = 16384
    max_associations: PositiveInt = 64

    label_dir: Path | None = None
    acceptance: Acceptance = Acceptance()
    training_data: dict[str, DirectoryPath] = {}
    backbone_dir: DirectoryPath | None = None
    log_format: Literal["text", "json"] = "text"
    notify: Secrets = ()
    audit_syslog: str | None = None

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("send_to")
    @classmethod
    def _addresses(cls, addresses: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(Peer._well_formed, dict.fromkeys(addresses)))

    @field_validator("broker")
    @classmethod
    def _redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"rediss?://", url.get_secret_value()):
            raise ValueError("must start with redis:// or rediss://")
        return url

    @field_validator("audit_syslog")
    @classmethod
    def _syslog(cls, url: str | None) -> str | None:
        found = re.fullmatch(r"(udp|tcp|tls)://[^\s/@]+:(\d+)", url or "")
        if url and not (found and 0 < int(found[2]) < 2**16):
            raise ValueError(f"{url} is not tls://HOST:PORT, tcp://HOST:PORT or udp://HOST:PORT")
        return url

    @field_validator("allowed_senders")
    @classmethod
    def _sender_rules(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        for rule in rules:
            title, at, network = rule.partition("@")
            if not re.fullmatch(_AE_TITLE, title) or (title == "*" and not at):
                raise ValueError(f"{rule} is not AET, AET@NETWORK or *@NETWORK")
            if at:
                ip_network(network, strict=False)
        return rules

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        loopback = re.fullmatch(r"localhost|::1|127(\.\d+){3}", self.dicom_host)
        if not (loopback or self.allowed_senders):
            raise ValueError("dicom_host is beyond loopback, so allowed_senders must be listed")
        names = [destination.name for destination in self.all_destinations]
        if len(set(names)) < len(names):
            raise ValueError("two destinations have the same name")
        return self

    @property
    def all_destinations(self) -> tuple[Destination, ...]:
        return (*self.destinations, *(Destination(address=a) for a in self.send_to))

    def peer(self, name_or_address: str) -> Peer:
        """A destination, with its credentials, or else a plain address."""
        for place in self.all_destinations:
            if name_or_address in (place.name, place.address):
                return place
        try:
            return Peer(address=name_or_address)
        except ValidationError as error:
            raise DensaError(explain(error)) from None

    def allows(self, title: str, address: str) -> bool:
        source = ip_address(address.removeprefix("::ffff:"))
        rules = (rule.partition("@") for rule in self.allowed_senders)
        return not self.allowed_senders or any(
            name in ("*", title) and (not network or source in ip_network(network, strict=False))
            for name, _, network in rules
        )


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None or an empty list were not given."""
    config = config or (Path(named) if (named := os.environ.get("DENSA_CONFIG")) else None)
    try:
        from_file = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
        overridden = EnvSettingsSource(Settings)()
        given = {name: value for name, value in flags.items() if value not in (None, [])}
        _check_variables()
        for name, value in overridden.items():
            if isinstance(value, dict) and isinstance(from_file.get(name), dict):
                overridden[name] = from_file[name] | value
        return Settings(**(from_file | overridden | given))
    except ValidationError as error:
        raise DensaError(f"wrong settings: {explain(error)}") from None
    except SettingsError as error:
        raise DensaError(f"wrong settings: {error}") from None
    except OSError as error:
        raise DensaError(f"cannot read the settings {config}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DensaError(f"{config} is not valid UTF-8 TOML: {error}") from None


def _check_variables() -> None:
    for variable in os.environ:
        name = variable.removeprefix("DENSA_").partition("__")[0].lower()
        if variable.startswith("DENSA_") and name not in (*Settings.model_fields, "config"):
            # Containers are given DENSA_PORT and the like for a service of that name.
            near = get_close_matches(name, Settings.model_fields, 1, 0.85)
            if near:
                raise DensaError(f"{variable} is not a setting; DENSA_{near[0].upper()} is")
