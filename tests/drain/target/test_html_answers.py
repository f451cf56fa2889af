"""A gateway's sign-in page comes with a 200, and must not count as an acceptance."""

import gzip

import pytest

from bridge.drain.target.html import is_html_document
from tests.support.bridge import message

PAGE = "<html><body><form>Sign in</form></body></html>"


@pytest.mark.parametrize("content_type", ["text/html", "application/json", ""])
@pytest.mark.parametrize(
    "content",
    [
        *(PAGE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")),
        b"<!DOCTYPE html>\n<p>Sign in",
        b'\r\n\t <HTML\nlang="fr">Acc\xe8s',
        b"<!-- Copyright\n" + b"x" * 100_000 + b" --> <!--[if IE]><![endif]-->\n<!doctype html>",
        b'<?xml version="1.0"?>\n<html xmlns="http://www.w3.org/1999/xhtml"/>',
        b"<head><title>Sign in</title></head>",
        b'<meta http-equiv="refresh" content="0; url=/login">',
        b"<script>location = '/login'</script>",
    ],
    ids=lambda _: "",
)
def test_a_document_is_recognised_whatever_its_label(content, content_type):
    assert is_html_document(content, content_type)


def test_a_page_may_begin_with_any_tag_if_it_is_labelled():
    assert is_html_document(b"<div><form>Sign in</form></div>", "Text/HTML; charset=utf-8")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"ok",
        b"<p>ok</p>",
        b'{"echo": "<html>"}',
        b'"<html>"',
        b'<?xml version="1.0"?><header>7</header>',
    ],
)
def test_other_answers_are_not_documents_even_if_labelled_html(content):
    assert not is_html_document(content, "text/html")


def test_an_answer_that_was_cut_before_it_could_be_recognised_goes_by_its_label():
    assert [is_html_document(start, "text/html", complete=False) for start in (b"", b"<!DOC", b"ok")] == [
        True,
        True,
        False,
    ]
    assert not is_html_document(b"", "application/json", complete=False)


def test_a_page_is_an_outage_for_bulk_posts_and_for_probes(bridge, bus, target):
    settings = {"BRIDGE_TARGET_BULK_URL": f"{target.url}/bulk"}
    target.always(200, gzip.compress(PAGE.encode()), {"Content-Encoding": "gzip"})
    bus.send(*map(message, range(10)))
    for _ in range(2):  # the second tick begins with a probe
        assert bridge.tick(**settings).outage == "HTTP 200 with an HTML page"
    assert {call.path for call in target.calls} == {"/v1/jobs/bulk", "/v1/jobs"}
    assert (bus.counts().active, bus.dead()) == (10, [])

    target.always(200, b"ok", {"Content-Type": "text/html"})
    counts = bridge.drain()
    assert (counts["submitted"], counts["completed"]) == (10, 10)


def test_a_setting_serves_a_target_that_answers_with_a_page(bridge, bus, target):
    target.always(200, PAGE.encode())
    bus.send(message(1))
    assert bridge.drain(BRIDGE_TARGET_ACCEPT_HTML=True)["completed"] == 1
