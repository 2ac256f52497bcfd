"""The page and the file in Chromium. Each load takes a second, so the tests are few and long."""

import os
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from nearline import verdict
from nearline.config import to_plain
from nearline.engine import Engine
from nearline.monitor import dashboard, users
from nearline.monitor.report import write_report
from nearline.ownership import make_folder
from tests.nearline.monitor.browsing import chromium, drawn, look_up
from tests.nearline.monitor.hostile import CATEGORIES, HOSTILE, MODEL, SENTENCE
from tests.nearline.replays import DAY, START, config, rows
from trainers.checkpoints import Manifest

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 667}
TOKEN = "open-sesame"
CHARTS = (
    "shares",
    "behaviour",
    "flow",
    "measure",
    "quality",
    "arms",
    "throughput",
    "lag",
    "rejects",
)

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def visit():
    """Yields a page, which must log no error but the `expected`, and ask nothing of others."""
    with chromium() as browser:

        @contextmanager
        def visit(address, expected=(), **options):
            errors, asked = [], []
            with browser.new_context(**{"viewport": LAPTOP} | options) as context:
                context.set_default_timeout(60_000)
                page = context.new_page()
                page.on("console", lambda m: m.type == "error" and errors.append(m.text))
                page.on("pageerror", lambda error: errors.append(error.stack))
                page.on("request", lambda request: asked.append(request.url))
                page.goto(str(address))
                yield page
                assert page.evaluate("window.pwned") is None
            assert not [each for each in errors if not any(part in each for part in expected)]
            assert all(url.startswith(str(address)) and TOKEN not in url for url in asked), asked

        yield visit


def cells(page, table):
    return [row.split("\t") for row in page.locator(f"#{table} tbody tr").all_inner_texts()]


def assert_fits_the_first_screen(page):
    size, box = page.viewport_size, page.locator("#open li").first.bounding_box()
    assert box["y"] + box["height"] < size["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def assert_shows_all_as_text(page, run):
    drawn(page)
    assert page.text_content("#name") == "<b>run"
    assert page.text_content("#state").endswith(("open alert", "open alerts"))
    assert SENTENCE in page.text_content("#open")
    assert all(text in page.text_content("#history") for text in HOSTILE[:2])
    assert "<img src=x>.jsonl" in page.text_content("#rejects-table")
    assert f"{HOSTILE[2]}: 5 records behind" in page.text_content("#lag-note")
    assert_fits_the_first_screen(page)
    for name in CHARTS:
        assert page.locator(f"#{name}-chart :is(.point, .js-line, .sankey-link)").count(), name

    assert MODEL in page.locator("#quality-chart .legendtext").all_text_contents()
    page.select_option("#machine", "new")
    drawn(page)
    assert set(CATEGORIES[1:]) <= set(page.locator("#arms-chart .ytick").all_text_contents())
    page.locator("#shares-chart").evaluate("""(chart) => {
        const pointNumber = chart.data.at(-1).text.findIndex((text) => text.startsWith("Clicks"));
        Plotly.Fx.hover(chart, [{ curveNumber: chart.data.length - 1, pointNumber }], "xy2");
    }""")
    shown = page.text_content("#shares-chart .hoverlayer")
    assert SENTENCE.replace(" ", "") in shown.replace(" ", "")

    staged = rows(run, "SELECT user_id, stage, impressions::TEXT FROM stages ORDER BY period DESC")
    for user in HOSTILE:
        assert look_up(page, f"{user} ").startswith(f"{user} is ")
        history = [(user, row[1][1:].strip(), row[2]) for row in cells(page, "user-table")]
        assert history == [row for row in staged if row[0] == user]
    assert look_up(page, "' OR 1=1 --").startswith("“' OR 1=1 --” has no stage")
    assert not page.locator("main :is(script, img, a)").count()
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_the_file_shows_everything_offline_on_a_dark_phone(visit, hostile_run, tmp_path):
    report = write_report(hostile_run.path, tmp_path / "report.html")
    phone = {"viewport": PHONE, "is_mobile": True, "has_touch": True}
    with visit(report.as_uri(), offline=True, color_scheme="dark", **phone) as page:
        assert_shows_all_as_text(page, hostile_run)
        period = page.input_value("#flow-period")
        query = "SELECT stage, count(*)::TEXT FROM stages WHERE period = ?::TIMESTAMP GROUP BY 1"
        counted = {(row[0][1:].strip(), row[1]) for row in cells(page, "stage-table")}
        assert {row for row in counted if row[1] != "0"} == set(rows(hostile_run, query, period))
        assert not page.text_content("#users-note")


def test_the_page_takes_the_token_and_shows_everything(visit, served, hostile_run):
    with served(hostile_run.path, TOKEN) as client, visit(client.base_url, ["401"]) as page:
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#refusal")).to_have_text("The server refused that token.")
        assert "Clicks fell" not in page.content()
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        expect(page.locator("#verdict")).to_be_visible()
        assert_shows_all_as_text(page, hostile_run)


def test_the_page_follows_a_run_from_nothing_and_keeps_the_readers_place(
    visit, served, learn, shop_records, tmp_path, monkeypatch
):
    def until(day, since=-1):
        return [each for each in shop_records if since <= (each["ts"] - START) / DAY < day]

    def place():
        return page.evaluate("""() => [
            scrollY - document.getElementById("stages").offsetTop,
            document.getElementById("shares-chart").layout.xaxis.range,
            ...["user", "model-metric"].map((id) => document.getElementById(id).value),
        ]""")

    def points():
        return page.evaluate("document.getElementById('shares-chart').data[0].x.length")

    make_folder(run := tmp_path / "run")
    with served(run) as client, visit(client.base_url, ["DISCONNECTED"]) as page:
        state, trouble = page.locator("#state"), page.locator("#trouble")
        expect(state).to_have_text("Nothing to show yet")

        Engine(run, config(), Manifest(to_plain(config()))).checkpoint()
        page.evaluate("refresh()")
        drawn(page)
        assert page.text_content("#headline") == "No events yet."

        learn(until(1.5))
        page.clock.install()
        page.evaluate("refresh()")
        expect(state).to_have_text("Warming up")
        assert "until 2026-01-03 00:00 UTC" in page.text_content("#headline")

        learn(until(3.5, since=1.5))
        # This once, it is left to ask by itself.
        page.clock.fast_forward(5000)
        expect(state).to_have_text("No open alert")
        expect(page.locator("#unchecked")).to_contain_text("not judged on click: warming up")
        drawn(page)
        page.fill("#user", "half an i")
        page.select_option("#model-metric", "log_loss")
        page.locator("#stages").evaluate("(section) => section.scrollIntoView()")
        drawn(page)
        whole, box = place(), page.locator("#shares-chart").bounding_box()
        page.mouse.move(box["x"] + 200, box["y"] + 150)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 150, steps=2)
        page.mouse.up()
        expect(page.locator("#shares-chart .zoombox")).to_have_count(0)
        before, known = place(), points()
        assert before[1] != whole[1]
        learn(until(9, since=3.5))
        page.evaluate("refresh()")
        drawn(page)
        assert points() > known
        assert place() == before

        with monkeypatch.context() as later:
            live = dashboard.Checkpoints(run).latest()
            live.trainer["throughput"]["live"] = True
            later.setattr(dashboard.Checkpoints, "latest", lambda _: live)
            for module in (dashboard, verdict):
                later.setattr(module, "wall_time", lambda: int(1e6 * (time.time() + 3 * 3600)))
            page.evaluate("refresh()")
            expect(trouble).to_contain_text("saved nothing for 3 h")
            expect(state).to_have_text("Out of date")
        page.evaluate("refresh()")
        expect(trouble).to_be_hidden()

        page.context.set_offline(True)
        page.evaluate("refresh()")
        expect(trouble).to_contain_text("The server cannot be reached.")
        expect(state).to_have_text("Out of date")
        page.context.set_offline(False)
        monkeypatch.setattr(verdict, "_unchecked", lambda *_: [])
        os.utime(run)
        page.evaluate("refresh()")
        expect(state).to_have_text("All clear")


def test_a_file_says_when_it_holds_only_some_users_and_runs_no_other_script(
    visit, shop_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(users, "ROOM", 200)
    report = write_report(shop_run.path, tmp_path / "report.html")
    query = "SELECT user_id FROM stages ORDER BY period DESC, impressions DESC, user_id LIMIT 9"
    ranked = [user for (user,) in rows(shop_run, query)]
    with visit(report.as_uri(), ["Content Security Policy"]) as page:
        assert "holds only the 4 most active users" in page.text_content("#users-note")
        assert "First seen" in look_up(page, ranked[3])
        assert "is not among the users in this file" in look_up(page, ranked[4])
        # As on a log with no clicks, where an AUC does not exist.
        page.evaluate("shown.quality.lines.forEach((row) => row.auc.fill(null)), showAll()")
        drawn(page)
        assert page.text_content("#quality-chart") == "It takes both positives and negatives."
        script = "Object.assign(document.createElement('script'), { text: 'pwned = 1' })"
        page.evaluate(f"document.body.append({script})")
        assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"
