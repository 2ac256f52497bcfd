import json
import random
import socket
import urllib.error
import urllib.request

import jsonschema
import pytest

from nearline.serving import bodies
from tests.nearline.prometheus.scrapes import missing, promtool
from tests.nearline.replays import TASKS
from tests.nearline.serving.servers import metrics
from tests.nearline.serving.test_values import TIMES, VALUES

REQUEST = {"user_id": "u1", "items": ["i1", "i2"], "context": {"page": "home"}}
LIMIT = 2**20


@pytest.fixture(scope="module")
def conforms(client):
    """Checks a reply against the server's own OpenAPI document."""
    document = client.get("/openapi.json").json()

    def conforms(reply):
        operation = document["paths"][reply.request.url.path][reply.request.method.lower()]
        content = operation["responses"][str(reply.status_code)]["content"]
        schema = content[reply.headers["content-type"]]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(
            reply.json()
        )

    return conforms


def test_a_reply_has_what_the_contract_names(client, ranker, conforms):
    reply = client.post("/rank", json=REQUEST | {"explore": False})
    conforms(reply)
    ranking = reply.json()
    assert ranking == ranker.rank("u1", ["i1", "i2"], context={"page": "home"}, explore=False)
    assert ranking["release"] == client.get("/readyz").json()["release"]
    first, second = ranking["items"]
    assert {first["item_id"], second["item_id"]} == {"i1", "i2"}
    assert list(first) == ["item_id", "score", "propensity", "p"]
    assert first["score"] > second["score"]
    assert (tuple(first["p"]), first["propensity"]) == (TASKS, 1)


def test_the_documents_example_is_a_request_that_fits_its_schema(client, conforms):
    document = client.get("/openapi.json").json()
    body = document["paths"]["/rank"]["post"]["requestBody"]["content"]["application/json"]
    validator = jsonschema.Draft202012Validator(body["schema"] | document)
    full = {"items": [7, {"item_id": "a", "price": 2}], "user": {}, "ts": 0, "model": "main"}
    for request in (body["example"], full, {"items": []}, {"item": ["a"]}, {"items": [{}]}):
        assert validator.is_valid(request) == client.post("/rank", json=request).is_success
    assert validator.is_valid(body["example"])
    assert [client.get(page).status_code for page in ("/docs", "/redoc")] == [404, 404]
    conforms(client.get("/healthz"))
    conforms(client.get("/readyz"))


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_the_content_type_plays_no_part(client, kind):
    body = b"\xef\xbb\xbf" + json.dumps(REQUEST).encode()
    reply = client.post("/rank", content=body, headers={"Content-Type": kind} if kind else {})
    assert len(reply.json()["items"]) == 2


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", 400, "not JSON"),
        (b'{"items": ["a"]', 400, "not JSON"),
        (b'{"items": ["a\x00"]}', 400, "not JSON"),
        (b'{"items": ["\xff"]}', 400, "not UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b'{"items": [' + b"1" * 5000 + b"]}", 400, "too many digits"),
        (b'["a"]', 422, "a JSON object"),
        (b"{}", 422, "missing required field `items`"),
        (b'{"items": []}', 422, "at least one"),
        (b'{"items": "a"}', 422, "Expected `array`"),
        (b'{"items": ["a", null]}', 422, "items[1]: missing item_id"),
        (b'{"items": [{"id": "a"}]}', 422, "items[0]: missing item_id"),
        (b'{"items": [NaN]}', 422, "missing item_id"),
        (b'{"items": [1e999]}', 422, "too large"),
        (b'{"items": [["a"]]}', 422, "not a list"),
        (b'{"items": ["\\ud800"]}', 422, "lone surrogate"),
        (b'{"items": "\\ud800"}', 422, "lone surrogate"),
        (b'{"items": ["a"], "\\ud800": 1}', 422, "unknown key"),
        (b'{"items": ["a"], "model": "\\ud800"}', 422, "unknown model"),
        (b'{"items": ["a"], "user_id": 1.23457e17}', 422, "user_id: "),
        (b'{"items": ["a"], "userid": "u1"}', 422, "did you mean 'user_id'"),
        (b'{"items": ["a"], "model": "mian"}', 422, "did you mean 'main'"),
        (b'{"items": ["a"], "explore": "no"}', 422, "Expected `bool`"),
        (b'{"items": ["a"], "context": []}', 422, "Expected `object | null`"),
        (b'{"items": ["a"], "ts": "2999-01-01"}', 422, "over an hour ahead"),
        (b'{"items": ["a"], "ts": -1e300}', 422, "ts: "),
        (b'{"items": [{"item_id": 1, "price": "a"}]}', 422, "items[0]: price: 'a' is not a"),
        (b'{"items": [1], "user": {"segment": "%s"}}' % (b"a" * 4097), 422, "limit of 4096"),
        (b'{"items": [1], "context": {"page": %s}}' % (b"[" * 700 + b"]" * 700), 422, "deeply"),
        (json.dumps({"items": list(range(51))}).encode(), 422, "limit of 50 (serving.max_items)"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_what_is_wrong(client, conforms, body, status, reason):
    reply = client.post("/rank", content=body)
    assert (reply.status_code, reason in reply.json()["detail"]) == (status, True), reply.text
    conforms(reply)


def test_a_body_may_reach_the_limit_but_not_pass_it(client, conforms):
    body = json.dumps(REQUEST).encode().ljust(LIMIT)
    assert client.post("/rank", content=body).is_success
    assert client.post("/rank", content=iter([body[:9], body[9:]])).is_success
    for content in (body + b" ", iter([body, b" "])):
        reply = client.post("/rank", content=content)
        assert reply.status_code == 413
        assert f"limit of {LIMIT} bytes" in reply.json()["detail"]
        conforms(reply)


def unfinished(client, sent):
    """The start of the reply to a request whose body never ends."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        connection.sendall(b"POST /rank HTTP/1.1\r\nHost: localhost\r\n" + sent)
        return connection.recv(12)


def test_a_large_body_is_refused_before_it_has_all_come(client):
    assert unfinished(client, b"Content-Length: 99999999999\r\n\r\n") == b"HTTP/1.1 413"
    chunks = b"Transfer-Encoding: chunked\r\n\r\n" + (b"10000\r\n" + b" " * 2**16 + b"\r\n") * 17
    assert unfinished(client, chunks) == b"HTTP/1.1 413"


def test_headers_that_never_end_are_refused(client):
    assert unfinished(client, b"Padding: " + b"a" * 20_000) == b"HTTP/1.1 400"


def test_a_client_that_sends_all_before_it_reads_still_gets_the_reason(client):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        opener.open(f"{client.base_url}/rank", b" " * (30 * LIMIT))
    assert b"serving.max_body_bytes" in refusal.value.read()


def test_a_body_that_stalls_is_given_up_on(client, monkeypatch):
    monkeypatch.setattr(bodies, "PATIENCE", 0.05)
    assert unfinished(client, b"Content-Length: 9\r\n\r\n{") == b"HTTP/1.1 408"


def random_body(draw):
    wild = [*VALUES, *TIMES, "Infinity", "1e999", "-1.7e308", "5e-324", "9" * 400, '"\\udc00x"']

    def either(usual):
        return usual if draw.random() < 0.93 else draw.choice(wild)

    def record(**members):
        pairs = (f"{either(json.dumps(k))}:{v}" for k, v in members.items() if draw.random() < 0.9)
        return either("{" + ",".join(pairs) + "}")

    def item():
        name = either(f'"i{draw.randrange(40)}"')
        own = record(item_id=name, category=draw.choice(wild), price=draw.choice(wild))
        return draw.choice([name, name, own])

    body = record(
        user_id=either(f'"u{draw.randrange(40)}"'),
        items=either("[" + ",".join(item() for _ in range(draw.randint(1, 3))) + "]"),
        context=record(page=draw.choice(wild), other=draw.choice(wild)),
        user=record(segment=either('"a"')),
        ts=either(str(draw.randrange(1_767_000_000_000, 1_768_000_000_000))),
        model=either('"main"'),
        explore=either("true"),
    )
    damaged = bytearray(body.encode())
    if draw.random() < 0.1:
        damaged[draw.randrange(len(damaged))] = draw.randrange(256)
    return bytes(damaged)


def test_no_request_gives_a_500_or_a_score_that_is_no_number(client):
    draw, statuses = random.Random(0), []
    for _ in range(700):
        body = random_body(draw)
        reply = client.post("/rank", content=body)
        statuses.append(reply.status_code)
        assert reply.status_code in (200, 400, 422), body
        for item in reply.json().get("items", []):
            assert all(0 <= p <= 1 for p in item["p"].values()), body
            assert 0 < item["propensity"] <= 1 and 0 <= item["score"] <= len(TASKS), body
    assert min(map(statuses.count, (200, 400, 422))) > 60


def test_metrics_count_requests_and_no_request_adds_a_label(client):
    def ask(name):
        stage = client.post("/rank", json={"items": [name], "context": {name: 1}}).json()["stage"]
        assert client.post("/rank", json={"items": [name], "model": name}).status_code == 422
        assert client.get(f"/{name}").status_code == 404
        return stage, metrics(client)

    (_, before), (stage, after) = ask("first"), ask("second")
    assert before.keys() == after.keys()
    for counted in (
        ("nearline_serve_requests_total", "200"),
        ("nearline_serve_requests_total", "422"),
        ("nearline_serve_rankings_total", "main", stage),
        ("nearline_serve_rankings_with_ignored_fields_total",),
        ("nearline_serve_rank_duration_seconds_count",),
    ):
        assert after[counted] - before[counted] == 1
    release = client.get("/readyz").json()["release"]
    assert after["nearline_serve_release_number",] == int(release.removeprefix("r"))
    text = client.get("/metrics").text
    promtool("check", "metrics", given=text)
    assert not missing(text, serving=True)
