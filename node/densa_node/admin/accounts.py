"""Who may use the console: named users, their logins, and a limit on guessing."""

import hashlib
import hmac
import secrets
import threading
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from densa.errors import DensaError
from densa_node.admin.audit import note_access
from densa_node.admin.roles import USER_ROLES, Caller, Role
from densa_node.admin.tokens import check_name, secret_hash
from densa_node.storage.admin_rows import Login, User
from densa_node.storage.ledger import Ledger, NotFound

TOKEN_USER, UNKNOWN = "(token)", "(unknown)"
LOGIN_SECONDS = 8 * 3600
MIN_PASSWORD = 12
LOCKOUT_SECONDS = 300
MAX_FAILURES_FROM_ADDRESS, MAX_FAILURES = 5, 20
"""Both are for one name. A whole ward can share an address, so none is ever locked."""
MAX_WAITING = 8


class LoginRefused(DensaError):
    pass


class TooManyAttempts(LoginRefused):
    pass


class _Failure(NamedTuple):
    at: float
    name: str
    address: str


def _hashed(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**15, r=8, p=3, maxmem=2**26)


class Accounts:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._failures: list[_Failure] = []
        self._one_at_a_time = threading.Lock()
        self._waiting = threading.Semaphore(MAX_WAITING)

    def users(self) -> dict[str, Role]:
        with self.ledger.reading() as session:
            rows = session.scalars(select(User).order_by(User.name))
            return {user.name: Role(user.role) for user in rows}

    def set_password(self, name: str, password: str, actor: str, role: Role | None = None) -> Role:
        """Adds the user if need be, and ends their logins and any made with the token.

        Without a role, a user keeps theirs. The first user is an admin, and any other a viewer.
        """
        check_name(name)
        if len(password) < MIN_PASSWORD:
            raise DensaError(f"a password needs at least {MIN_PASSWORD} characters")
        known = self.users()
        role = _user_role(role or known.get(name, Role.VIEWER if known else Role.ADMIN))
        salt = secrets.token_bytes(16)
        user = User(name=name, salt=salt, password_hash=_hashed(password, salt), role=role)
        with self.ledger.writing() as session:
            session.merge(user)
            session.execute(delete(Login).where(Login.user.in_((name, TOKEN_USER))))
            self.ledger.audit(session, actor, f"set the password of {name}, who has role {role}")
        return role

    def set_role(self, name: str, role: Role, actor: str) -> None:
        """Ends the user's logins."""
        with self.ledger.writing() as session:
            _user(session, name).role = _user_role(role)
            session.execute(delete(Login).filter_by(user=name))
            self.ledger.audit(session, actor, f"gave {name} role {role}")

    def remove(self, name: str, actor: str) -> None:
        with self.ledger.writing() as session:
            session.delete(_user(session, name))
            session.execute(delete(Login).filter_by(user=name))
            self.ledger.audit(session, actor, f"removed user {name}")

    def log_in(self, name: str, password: str, address: str, token: str) -> str:
        """Returns the cookie. The API token is the password until there is a user."""
        if not (users := self.users()):
            if hmac.compare_digest(password.strip().encode(), token.encode()):
                return self.start_login(TOKEN_USER, Role.ADMIN, f"from {address}")
            note_access(self.ledger, TOKEN_USER, f"failed to log in from {address}")
            raise LoginRefused("That token is not right.")
        # What is typed as an unknown name is often a password.
        actor = name if name in users else UNKNOWN
        try:
            role = self._check_in_turn(name, password, address)
        except TooManyAttempts:
            note_access(self.ledger, actor, f"was locked out at {address}")
            raise
        if not role:
            with self.ledger.writing() as session:
                self.ledger.audit(session, actor, f"failed to log in from {address}")
            raise LoginRefused("Those details are not right.")
        return self.start_login(name, role, f"from {address}")

    def start_login(self, actor: str, role: Role, how: str) -> str:
        """For someone who has shown who they are. Returns the cookie."""
        cookie, now = secrets.token_urlsafe(32), self.ledger.now()
        login = Login(
            cookie_hash=secret_hash(cookie),
            user=actor,
            role=role,
            csrf_token=secrets.token_urlsafe(32),
            expires_at=now + LOGIN_SECONDS,
        )
        with self.ledger.writing() as session:
            session.execute(delete(Login).where(Login.expires_at < now))
            session.add(login)
            self.ledger.audit(session, actor, f"logged in {how} as {role}")
        return cookie

    def holder_of(self, cookie: str) -> Caller | None:
        with self.ledger.reading() as session:
            login = session.get(Login, secret_hash(cookie))
        if login and login.expires_at > self.ledger.now():
            return Caller(login.user, Role(login.role), login.csrf_token)
        return None

    def log_out(self, cookie: str) -> None:
        with self.ledger.writing() as session:
            if login := session.get(Login, secret_hash(cookie)):
                session.delete(login)
                self.ledger.audit(session, login.user, "logged out")

    def log_everyone_out(self, actor: str) -> None:
        with self.ledger.writing() as session:
            session.execute(delete(Login))
            self.ledger.audit(session, actor, "logged everyone out")

    def _check_in_turn(self, name: str, password: str, address: str) -> Role | None:
        """A check is slow by design, so a flood of them must not take up every thread."""
        if not self._waiting.acquire(blocking=False):
            raise TooManyAttempts("Too many people are logging in. Try again in a moment.")
        try:
            with self._one_at_a_time:
                now = self.ledger.now()
                self._failures = [f for f in self._failures if 0 <= now - f.at < LOCKOUT_SECONDS]
                places = [failure.address for failure in self._failures if failure.name == name]
                if (
                    places.count(address) >= MAX_FAILURES_FROM_ADDRESS
                    or len(places) >= MAX_FAILURES
                ):
                    raise TooManyAttempts("Too many attempts. Try again in five minutes.")
                if not (role := self._role_if_right(name, password)):
                    self._failures.append(_Failure(now, name, address))
                return role
        finally:
            self._waiting.release()

    def _role_if_right(self, name: str, password: str) -> Role | None:
        with self.ledger.reading() as session:
            user = session.get(User, name)
        attempt = _hashed(password, user.salt if user else b"takes as long for a stranger")
        if user and hmac.compare_digest(attempt, user.password_hash):
            return Role(user.role)
        return None


def _user(session: Session, name: str) -> User:
    if user := session.get(User, name):
        return user
    raise NotFound(f"there is no user {name}")


def _user_role(role: Role) -> Role:
    if role not in USER_ROLES:
        raise DensaError(f"role {role} is for tokens; a user's is one of {', '.join(USER_ROLES)}")
    return role
