import html
import re

import pytest

from nearline.webhook.message import message

ROW = {"id": "lag-1", "state": "open", "kind": "lag", "subject": "", "ts": 1500, "since": 0}


def text(detail):
    return message(ROW | {"detail": detail}, "shop", "run")["text"]


def test_an_ordinary_sentence_is_left_as_it_is():
    detail = "Clicks fell by 12.5% since 2026-01-08 10:00 UTC. Most of it: segment = student."
    assert text(detail) == f"[shop] lag-1 open: {detail}"


@pytest.mark.parametrize(
    "value",
    [
        *("<!channel>", "<@U123>", "<https://a.example|b>", "<script>", "&lt;!here&gt;"),
        *("@everyone", "#general", "https://a.example/b", "www.a.example", "[a](b)", "mailto:a"),
    ],
)
def test_a_users_text_reads_the_same_but_is_no_mention_and_no_link(value):
    told = text(value)
    assert not re.search(r"[<>]|[@#]\w|://|\]\(|\w[.:][a-z]", told)
    assert html.unescape(told).replace("\N{ZERO WIDTH SPACE}", "").endswith(value)
    assert message(ROW | {"detail": value}, "shop", "run")["detail"] == value


def test_the_text_is_one_line_of_a_bounded_length():
    assert text("a\nb\x1b[0m").endswith("a b [0m")
    assert len(text("x" * 100_000)) == 2000


def test_the_key_tells_rows_and_runs_apart_but_not_a_renamed_folder():
    def key(name="shop", run="run", **changes):
        return message(ROW | {"detail": ""} | changes, name, run)["idempotency_key"]

    assert key() == key(name="moved")
    assert len({key(), key(run="other"), key(state="resolved"), key(id="lag-2"), key(ts=9)}) == 5
