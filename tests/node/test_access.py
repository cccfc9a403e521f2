"""Roles, tokens and logins."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from typer.testing import CliRunner

from densa_node.admin import accounts as accounts_module
from densa_node.admin.accounts import Accounts, LoginRefused, TooManyAttempts
from densa_node.admin.audit import audit_trail
from densa_node.admin.roles import Role
from densa_node.admin.tokens import add_token
from densa_node.cli import admin
from densa_node.web import api, work_api
from densa_node.web.console import login, pages
from densa_node.web.dicomweb import qido, stow, wado
from support import web
from support.exams import encoded, image
from support.rig import traces

PASSWORD = "a long password"
OPEN = {"GET /login", "POST /login", "GET /login/sso", "GET /login/sso/callback"}
UPLOADING = {"POST /dicom-web/studies", "POST /dicom-web/studies/1", "POST /api/uploads"}
LABELLING = {"PUT /api/studies/1/label", "POST /api/labels"}


def every_call():
    """Each route's method and path, those that the API's schema leaves out included."""
    routers = [
        *(("/api", part.router) for part in (api, api.studies_api, api.labels_api, api.audit_api)),
        ("/api/work", work_api.router),
        *(("/dicom-web", part.router) for part in (stow, qido, wado)),
        *(("", part.router) for part in (login, pages)),
    ]
    return {
        f"{method} {prefix}{re.sub('{.+?}', '1', route.path)}"
        for prefix, router in routers
        for route in router.routes
        for method in getattr(route, "methods", ())
    }


def expected(role, calls):
    working = {call for call in calls if "/api/work/" in call}
    reading = {call for call in calls - working if call.startswith("GET") and "audit" not in call}
    return {
        None: set(),
        Role.UPLOAD: UPLOADING,
        Role.WORKER: working,
        Role.VIEWER: {*reading, "POST /logout"},
        Role.LABELLER: {*reading, "POST /logout", *LABELLING},
        Role.ADMIN: calls,
    }[role]


def allowed(node, client, calls):
    def is_allowed(call):
        method, path = call.split()
        answer = client.request(method, node.url + path, allow_redirects=False)
        assert answer.status_code < 500, call
        is_sent_away = answer.headers.get("Location", "").startswith("/login")
        is_hidden = answer.status_code == 404 and "nothing at this address" in answer.text
        return answer.status_code not in (401, 403) and not is_sent_away and not is_hidden

    return set(filter(is_allowed, sorted(calls, key=lambda call: call == "POST /logout")))


def logged_in(node, **form):
    browser = requests.Session()
    page = browser.post(f"{node.url}/login", form).text
    (browser.headers["X-CSRF-Token"],) = re.findall(r'csrf-token" content="(.+?)"', page)
    return browser


def test_every_route_for_every_role(start_node):
    node, calls = start_node(), every_call() - OPEN
    paths = node.http("GET", "/api/openapi.json").json()["paths"]
    documented = {f"{m.upper()} {re.sub('{.+?}', '1', p)}" for p in paths for m in paths[p]}
    assert documented - calls == {"GET /healthz", "GET /metrics"} and len(calls) > 70
    for role in (None, *Role):
        client = requests.Session()
        token = add_token(node.data.ledger, role, role, "test") if role else "wrong"
        client.headers["Authorization"] = f"Bearer {token}"
        assert allowed(node, client, calls) == expected(role, calls), role
    token_only = {call for call in calls if re.search("/dicom-web|/api/work/", call)}
    for role in (Role.VIEWER, Role.LABELLER, Role.ADMIN):
        Accounts(node.data.ledger).set_password(role, PASSWORD, "test", role)
        browser = logged_in(node, name=role, password=PASSWORD)
        assert allowed(node, browser, calls) == expected(role, calls) - token_only, role


def shell(data_dir, *words, **options):
    arguments = [*words, "--data-dir", str(data_dir)]
    return CliRunner().invoke(admin.app, arguments, **options)


def test_a_token_is_named_in_the_trail_stored_hashed_and_revoked_at_once(start_node):
    node = start_node(quiet_seconds=300)
    folder = node.settings.data_dir
    (token,) = shell(folder, "tokens", "add", "room1", "--role", "upload").stdout.split()
    assert "there is a token" in str(
        shell(folder, "tokens", "add", "room1", "--role", "admin").exception
    )
    assert re.search("room1 +upload", shell(folder, "tokens", "list").stdout)
    node.session.headers["Authorization"] = f"Bearer {token}"
    assert web.stow(node, web.body(encoded(image()))).status_code == 200
    assert node.http("GET", "/dicom-web/studies/1.2.3/metadata").status_code == 403
    shell(folder, "tokens", "revoke", "room1")
    assert web.stow(node, web.body(encoded(image()))).status_code == 401
    assert not traces(folder, token)
    trail = [(entry.actor, entry.action) for entry in audit_trail(node.data.ledger)]
    assert trail[0] == ("(unknown)", "sent a wrong or revoked token from 127.0.0.1")
    assert trail[2:4] == [
        ("(token) room1", "was refused GET /dicom-web/studies/*/metadata"),
        ("(token) room1", "uploaded with STOW-RS"),
    ]


def test_only_the_first_user_is_an_admin_unasked(rig):
    folder, accounts = rig.settings.data_dir, Accounts(rig.data.ledger)
    for name in ("ann", "bob", "ann"):
        shell(folder, "users", "set", name, input=f"{PASSWORD}\n" * 2)
    assert accounts.users() == {"ann": Role.ADMIN, "bob": Role.VIEWER}
    cookie = accounts.log_in("ann", PASSWORD, "here", "token")
    assert "is for tokens" in str(shell(folder, "users", "role", "ann", "worker").exception)
    shell(folder, "users", "role", "ann", "labeller")
    assert accounts.holder_of(cookie) is None
    assert re.search("ann +labeller", shell(folder, "users", "list").stdout)


def test_logins_expire_and_end_with_the_user(rig):
    accounts = Accounts(rig.data.ledger)
    by_token = accounts.log_in("", "token", "here", "token")
    accounts.set_password("ann", PASSWORD, "test")
    assert accounts.holder_of(by_token) is None
    first = accounts.log_in("ann", PASSWORD, "here", "token")
    assert accounts.holder_of(first).actor == "ann"
    rig.now += 9 * 3600
    second, third = (accounts.log_in("ann", PASSWORD, "here", "token") for _ in range(2))
    assert accounts.holder_of(first) is None and accounts.holder_of(second)
    accounts.log_out(third)
    assert audit_trail(rig.data.ledger)[0].action == "logged out"
    accounts.remove("ann", "test")
    assert accounts.holder_of(second) is None


def test_wrong_passwords_lock_out_one_name_and_no_address(rig, monkeypatch):
    monkeypatch.setattr(accounts_module, "_hashed", lambda password, salt: password.encode())
    accounts = Accounts(rig.data.ledger)
    for name in ("ann", "bob"):
        accounts.set_password(name, PASSWORD, "test")

    def fail(name, address):
        for _ in range(5):
            with pytest.raises(LoginRefused, match="not right"):
                accounts.log_in(name, "token", address, "token")

    fail("ann", "ward")
    fail("my-password", "ward")
    with pytest.raises(TooManyAttempts):
        accounts.log_in("ann", PASSWORD, "ward", "token")
    assert accounts.log_in("bob", PASSWORD, "ward", "token")
    assert accounts.log_in("ann", PASSWORD, "office", "token")
    for address in "abc":
        fail("ann", address)
    with pytest.raises(TooManyAttempts):
        accounts.log_in("ann", PASSWORD, "office", "token")
    rig.now += 301
    assert accounts.log_in("ann", PASSWORD, "ward", "token")
    trail = [(entry.actor, entry.action) for entry in audit_trail(rig.data.ledger)]
    assert trail.count(("ann", "failed to log in from ward")) == 5
    assert ("ann", "was locked out at ward") in trail
    assert not traces(rig.settings.data_dir, "my-password")


def test_a_flood_of_logins_is_refused_quickly(start_node):
    node = start_node()
    Accounts(node.data.ledger).set_password("ann", PASSWORD, "test")
    with ThreadPoolExecutor(30) as threads:
        forms = [{"name": f"n{number}", "password": "wrong"} for number in range(30)]
        answers = threads.map(lambda form: requests.post(f"{node.url}/login", form), forms)
        assert {answer.status_code for answer in answers} == {401, 429}
    assert logged_in(node, name="ann", password=PASSWORD)


def test_a_login_cookie_needs_the_csrf_token(start_node):
    node = start_node()
    browser, rollback = logged_in(node, password=node.token), f"{node.url}/api/models/rollback"
    assert browser.post(rollback).status_code == 409
    assert browser.post(rollback, headers={"X-CSRF-Token": None}).status_code == 403


def test_a_login_leads_only_to_the_nodes_own_pages(start_node):
    node = start_node()
    elsewhere = "//x.example", "/\\x.example", "/\t/x.example", "https://x.example", "/login"
    for target, reached in {"/?q=a%20b": "/?q=a%20b", **dict.fromkeys(elsewhere, "/")}.items():
        answer = requests.post(
            f"{node.url}/login",
            {"password": node.token},
            params={"next": target},
            allow_redirects=False,
        )
        assert answer.headers["Location"] == reached
