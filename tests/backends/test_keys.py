"""What the environment holds for OpenAI goes to OpenAI alone."""

from contextlib import closing

import pytest

from mmagent.backends.endpoint.client import Client, find_key
from tests.scripted import endpoint

ACCOUNT = {
    "OPENAI_API_KEY": "private-key",
    "OPENAI_ADMIN_KEY": "private-admin",
    "OPENAI_ORG_ID": "private-organisation",
    "OPENAI_PROJECT_ID": "private-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: private-header\nauthorization: Bearer private-custom",
}


@pytest.fixture(autouse=True)
def _account(monkeypatch):
    for name, value in ACCOUNT.items():
        monkeypatch.setenv(name, value)


def headers_sent(server, key=None):
    with closing(Client(server.base_url, key)) as client:
        client.models()
    return server.requests[-1].headers


@pytest.mark.parametrize("key", [None, "its-own-key"])
def test_another_server_gets_nothing_of_the_account(key):
    with endpoint([]) as server:
        headers = headers_sent(server, key)
    assert "private" not in str(headers)
    assert headers.get_all("authorization") == [f"Bearer {key or 'none'}"]


def test_the_server_that_the_user_paired_with_the_key_gets_it(monkeypatch):
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    with endpoint([]) as paired, endpoint([]) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", paired.base_url)
        headers = headers_sent(paired)
        assert (headers["authorization"], headers["openai-project"]) == (
            "Bearer private-key",
            "private-project",
        )
        assert "private" not in str(headers_sent(other))


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "private-key"),
        ("https://EU.api.openai.com/v1/", "private-key"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example.org/v1", ""),
        ("https://api.openai.com@example.org/v1", ""),
        ("https://example.org/api.openai.com/v1", ""),
    ],
)
def test_openai_is_known_by_its_host(url, key):
    """No request is made."""
    assert find_key(url, None) == key
