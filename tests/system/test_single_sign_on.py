"""Single sign-on against a local OpenID Connect provider."""

import base64
import json
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from densa_node.admin.audit import audit_trail
from support.browser import press, says
from support.peers import ROOT, missing, running
from support.ports import free_port

GROUPS = {"admins": ["pacs"], "labellers": ["radiologists"], "viewers": ["staff"]}
PROVIDER = ROOT / ".venv/oidc/bin/oidc-provider-mock"
PEOPLE = [
    {"sub": "s1", "preferred_username": "ann", "groups": ["staff", "radiologists"]},
    {"sub": "s2", "email": "bob@example.org", "groups": "pacs"},
    {"sub": "s3", "groups": "not-pacs"},
]


def oidc(port):
    issuer = f"http://localhost:{port}"
    return {"issuer": issuer, "client_id": "densa", "client_secret": "hush", **GROUPS}


@pytest.fixture(scope="module")
def provider_port(tmp_path_factory):
    if not PROVIDER.exists():
        missing(f"{PROVIDER}, which `make test` installs")
    people = [f"--user-claims={json.dumps(claims)}" for claims in PEOPLE]
    command = PROVIDER, "--port", (port := free_port()), "--require-nonce", "true", *people
    with running(command, tmp_path_factory.mktemp("oidc") / "log", port):
        yield port


@pytest.fixture
def node(start_node, provider_port):
    return start_node(oidc=oidc(provider_port))


def test_groups_give_roles(page, node):
    def sign_on(subject):
        page.goto(f"{node.url}/models")
        page.get_by_role("link", name="Use your hospital account").click()
        press(page, subject)

    for subject, shown in (("s1", "(sso) ann, labeller"), ("s2", "(sso) bob@example.org, admin")):
        sign_on(subject)
        says(page, shown)
        expect(page.locator("h1")).to_have_text("Models")
        press(page, "Log out")
        expect(page.locator("h1")).to_have_text("Log in")
    sign_on("s3")
    says(page, "You are in no group")
    sign_on("Deny")
    says(page, "did not let you in")
    trail = [(entry.actor, entry.action) for entry in audit_trail(node.data.ledger)]
    assert ("(sso) ann", "logged in from 127.0.0.1 with subject s1 as labeller") in trail
    assert ("(sso) s3", "failed to log in from 127.0.0.1 by single sign-on") in trail


def started(node):
    """A browser that has been to the provider, and the address to which it is sent back."""
    browser = requests.Session()
    to_provider = browser.get(f"{node.url}/login/sso", allow_redirects=False).headers["Location"]
    assert parse_qs(urlsplit(to_provider).query)["code_challenge_method"] == ["S256"]
    answer = requests.post(to_provider, {"sub": "s2"}, allow_redirects=False)
    return browser, answer.headers["Location"]


def test_an_answer_counts_once_and_only_for_the_browser_that_asked(node):
    (browser, callback), (other, _) = started(node), started(node)
    assert [client.get(callback).status_code for client in (requests, other)] == [401, 401]
    before = browser.cookies.get_dict()
    assert "bob@example.org" in browser.get(callback).text
    assert requests.get(callback, cookies=before).status_code == 401


def test_an_id_token_with_another_nonce_is_refused(node):
    browser, callback = started(node)
    ((name, value),) = browser.cookies.items()
    content = json.loads(base64.urlsafe_b64decode(value.strip('"')))
    content["attempt"]["nonce"] = "another"
    changed = base64.urlsafe_b64encode(json.dumps(content).encode()).decode()
    answer = requests.get(callback, cookies={name: changed})
    assert answer.status_code == 401 and "invalid_claim" in answer.text


def test_the_token_still_works_while_the_provider_is_down(start_node):
    node = start_node(oidc=oidc(free_port()))
    assert "failed (ConnectionError)" in requests.get(f"{node.url}/login/sso").text
    assert (
        "No studies" in requests.Session().post(f"{node.url}/login", {"password": node.token}).text
    )
