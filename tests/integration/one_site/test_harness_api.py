"""The harness's calls to its Galaxy."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tpv_oom.harness import HarnessError


def test_users_can_be_created_from_several_threads(galaxy):
    emails = [f"thread{number % 4}@example.org" for number in range(8)]
    with ThreadPoolExecutor(len(emails)) as pool:
        users = list(pool.map(lambda email: galaxy.api("GET", "users/current", user=email), emails))
    assert [user["email"] for user in users] == emails
    assert len({user["id"] for user in users}) == 4


def test_a_refusal_is_raised_with_galaxys_words(galaxy):
    with pytest.raises(HarnessError, match=r"GET /api/jobs/nonsense: 400 .*err_msg"):
        galaxy.api("GET", "jobs/nonsense")


def test_a_proxy_in_the_environment_is_not_used(galaxy, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert galaxy.api("GET", "version")["version_major"]
