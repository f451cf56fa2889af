"""The parts sign in to the queue and to PostgreSQL with their own identity."""

import asyncio
import uuid
from contextlib import suppress

import psycopg
import pytest

from bridge import AsyncClient, BridgeError, Client, entra
from bridge.queue.settings import QueueSettings
from tests.support.bridge import message
from tests.support.queue import RunningQueue
from tests.support.waiting import until


@pytest.fixture
def queue(issuer, tmp_path, monkeypatch):
    entra.kept_token.cache_clear()
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", **issuer.settings) as running:
        monkeypatch.setenv("QUEUE_URL", running.url)
        monkeypatch.setenv("QUEUE_ENTRA_SCOPE", "api://jobs")
        yield running


def test_clients_share_one_token_and_say_why_there_is_none(queue, issuer, credential):
    async def submit():
        async with AsyncClient() as client:
            return await client.submit("task")

    with Client(patience=0) as client:
        with pytest.raises(BridgeError, match=r"AADSTS7000215.*QUEUE_ENTRA_SCOPE") as refusal:
            client.stats()
        assert "hunter2" not in str(refusal.value)
        credential.token, credential.scopes = issuer.token("submit"), []
        assert client.submit("task").job_id != asyncio.run(submit()).job_id
        with pytest.raises(BridgeError, match="QUEUE_ENTRA_SCOPE and the identity's role"):
            client.stats()
    assert credential.scopes == ["api://jobs/.default"]


def test_a_token_is_renewed_early_and_outlasts_a_failed_renewal(credential, monkeypatch):
    monkeypatch.setattr(entra, "_RETRY_SECONDS", 0)
    kept, credential.lasts = entra.KeptToken("scope", "SETTING"), 200
    for credential.token, expected in [("one", "one"), (None, "one"), ("two", "two")]:
        assert kept.text() == expected


class Account:
    """A user of the shared server that needs a password, and acts as a role as in the templates."""

    def __init__(self, postgres, credential):
        self._admin, self._credential = postgres.new_database(), credential
        self.name = f"entra_{uuid.uuid4().hex}"
        with suppress(psycopg.errors.DuplicateObject):
            self.sql("CREATE ROLE needs_password")
        self.sql(f"CREATE ROLE {self.name}_owner; GRANT ALL ON SCHEMA public TO {self.name}_owner")
        self.sql(f"CREATE ROLE {self.name} LOGIN IN ROLE {self.name}_owner, needs_password")
        self.url = self._admin.replace("postgres@", f"{self.name}@") + f"?options=-crole%3D{self.name}_owner"
        self.change_password("first")

    def sql(self, statement):
        with psycopg.connect(self._admin, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def change_password(self, password):
        self.sql(f"ALTER ROLE {self.name} PASSWORD '{password}'")
        self._credential.token = password
        self.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{self.name}'")


@pytest.fixture
def account(postgres, credential):
    return Account(postgres, credential)


def test_the_queue_signs_each_connection_in_with_a_fresh_token(account, credential):
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(account.url, password="wrong")
    with RunningQueue(account.url, QUEUE_DATABASE_ENTRA=True) as queue:
        queue.add()
        account.change_password("second")
        until(lambda: queue.request("GET", "/v1/stats").is_success)
        until(lambda: queue.request("POST", "/v1/jobs", {"kind": "task"}).is_success)
        assert len(queue.claim()) == 2
    assert set(credential.scopes) == {"https://ossrdbms-aad.database.windows.net/.default"}
    owners = account.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'")
    assert owners == [(f"{account.name}_owner",)]


def test_the_bridge_goes_on_after_its_token_has_changed(account, bridge, bus, target):
    bridge.start(BRIDGE_DATABASE_URL=account.url, BRIDGE_DATABASE_ENTRA=True)
    for number in (1, 2):
        bus.send(message(number))
        until(lambda number=number: bus.counts().completed == number)
        account.change_password(f"next-{number}")
    assert len(target.jobs) == 2


@pytest.mark.parametrize("url", ["sqlite:///queue.db", "postgresql://user:secret@host/name"])
def test_entra_needs_a_postgresql_url_with_no_password(url):
    with pytest.raises(BridgeError, match="with no password"):
        QueueSettings.load(QUEUE_DATABASE_URL=url, QUEUE_DATABASE_ENTRA=True)
