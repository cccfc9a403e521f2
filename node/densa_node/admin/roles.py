"""The roles that users and tokens have. `web.permissions` says what each may do."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    UPLOAD = "upload"
    WORKER = "worker"
    VIEWER = "viewer"
    LABELLER = "labeller"
    ADMIN = "admin"


USER_ROLES = (Role.VIEWER, Role.LABELLER, Role.ADMIN)
"""The roles of people. Each may do all that the one before it may."""


class Caller(NamedTuple):
    actor: str
    """The name in the audit trail."""
    role: Role
    csrf_token: str = ""
    """Only a login has one."""
