"""Who may use the console: named users, their logins, and a limit on guessing."""

import hashlib
import hmac
import re
import secrets
import threading

from sqlalchemy import delete, select

from densa.errors import DensaError
from densa_node.storage.admin_rows import Login, User
from densa_node.storage.ledger import Ledger, NotFound

TOKEN_USER = "(token)"
LOGIN_SECONDS = 8 * 3600
MIN_PASSWORD = 12
MAX_FAILURES, LOCKOUT_SECONDS = 5, 300


class LoginRefused(DensaError):
    pass


class TooManyAttempts(LoginRefused):
    pass


def _hashed(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**15, r=8, p=3, maxmem=2**26)


def _cookie_hash(cookie: str) -> str:
    return hashlib.sha256(cookie.encode()).hexdigest()


class Accounts:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._failures: list[tuple[float, str, str]] = []  # when, from where, as whom
        self._one_at_a_time = threading.Lock()

    def names(self) -> list[str]:
        with self.ledger.reading() as session:
            return list(session.scalars(select(User.name).order_by(User.name)))

    def set_password(self, name: str, password: str, actor: str) -> None:
        """Adds the user if need be, and ends their logins and any made with the token."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise DensaError("a user name takes letters, digits and . @ - _")
        if len(password) < MIN_PASSWORD:
            raise DensaError(f"a password needs at least {MIN_PASSWORD} characters")
        salt = secrets.token_bytes(16)
        user = User(name=name, salt=salt, password_hash=_hashed(password, salt))
        with self.ledger.writing() as session:
            session.merge(user)
            session.execute(delete(Login).where(Login.user.in_((name, TOKEN_USER))))
            self.ledger.audit(session, actor, f"set the password of {name}")

    def remove(self, name: str, actor: str) -> None:
        with self.ledger.writing() as session:
            if not (user := session.get(User, name)):
                raise NotFound(f"there is no user {name}")
            session.delete(user)
            session.execute(delete(Login).filter_by(user=name))
            self.ledger.audit(session, actor, f"removed user {name}")

    def log_in(self, name: str, password: str, address: str, token: str) -> str:
        """Returns the cookie. The API token is the password until there is a user."""
        with self._one_at_a_time:
            now = self.ledger.now()
            name = name if self.names() else TOKEN_USER
            self._failures = [f for f in self._failures if f[0] > now - LOCKOUT_SECONDS]
            if sum(address == f[1] or name == f[2] for f in self._failures) >= MAX_FAILURES:
                raise TooManyAttempts("Too many attempts. Try again in five minutes.")
            if not self._is_right(name, password, token):
                self._failures.append((now, address, name))
                raise LoginRefused("Those details are not right.")
        cookie = secrets.token_urlsafe(32)
        login = Login(
            cookie_hash=_cookie_hash(cookie),
            user=name,
            csrf_token=secrets.token_urlsafe(32),
            expires_at=now + LOGIN_SECONDS,
        )
        with self.ledger.writing() as session:
            session.execute(delete(Login).where(Login.expires_at < now))
            session.add(login)
            self.ledger.audit(session, name, f"logged in from {address}")
        return cookie

    def login(self, cookie: str) -> Login | None:
        with self.ledger.reading() as session:
            login = session.get(Login, _cookie_hash(cookie))
        return login if login and login.expires_at > self.ledger.now() else None

    def log_out(self, cookie: str) -> None:
        with self.ledger.writing() as session:
            session.execute(delete(Login).filter_by(cookie_hash=_cookie_hash(cookie)))

    def _is_right(self, name: str, password: str, token: str) -> bool:
        if name == TOKEN_USER and not self.names():
            return hmac.compare_digest(password.strip().encode(), token.encode())
        with self.ledger.reading() as session:
            user = session.get(User, name)
        attempt = _hashed(password, user.salt if user else b"takes as long for a stranger")
        return user is not None and hmac.compare_digest(attempt, user.password_hash)
