"""Named bearer tokens. The ledger holds only their hashes."""

import hashlib
import re
import secrets

from sqlalchemy import select

from densa.errors import DensaError
from densa.frozen import Frozen
from densa_node.admin.roles import Caller, Role
from densa_node.storage.admin_rows import Token
from densa_node.storage.ledger import Ledger, NotFound


class TokenSummary(Frozen):
    name: str
    role: Role
    created_at: float


def secret_hash(secret: str) -> str:
    """For random secrets, which are too long to guess and so need no salt."""
    return hashlib.sha256(secret.encode()).hexdigest()


def check_name(name: str) -> None:
    """Brackets are kept for the audit trail's own names, such as `(shell) root`."""
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise DensaError("a name takes up to 64 letters, digits and . @ - _")


def add_token(ledger: Ledger, name: str, role: Role, actor: str) -> str:
    """Returns the token, which cannot be shown again."""
    check_name(name)
    secret = f"densa_{secrets.token_hex(32)}"
    with ledger.writing() as session:
        if session.get(Token, name):
            raise DensaError(f"there is a token named {name}; revoke it, or choose another name")
        token = Token(name=name, role=role, secret_hash=secret_hash(secret))
        token.created_at = ledger.now()
        session.add(token)
        ledger.audit(session, actor, f"added token {name} with role {role}")
    return secret


def revoke_token(ledger: Ledger, name: str, actor: str) -> None:
    with ledger.writing() as session:
        if not (token := session.get(Token, name)):
            raise NotFound(f"there is no token named {name}")
        session.delete(token)
        ledger.audit(session, actor, f"revoked token {name}")


def list_tokens(ledger: Ledger) -> list[TokenSummary]:
    with ledger.reading() as session:
        rows = session.scalars(select(Token).order_by(Token.name))
        return [TokenSummary.model_validate(row, from_attributes=True) for row in rows]


def holder_of(ledger: Ledger, secret: str) -> Caller | None:
    with ledger.reading() as session:
        token = session.scalar(select(Token).filter_by(secret_hash=secret_hash(secret)))
    return Caller(f"(token) {token.name}", Role(token.role)) if token else None
