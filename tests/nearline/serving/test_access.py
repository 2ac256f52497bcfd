import pytest

from nearline.serving.access import VARIABLE, read_token
from stream.errors import ConfigError
from tests.nearline.serving.servers import served

REQUEST = {"items": ["i1"]}
TOKEN = "open-sesame"


def statuses(client, headers):
    replies = (
        client.post("/rank", json=REQUEST, headers=headers),
        client.get("/metrics", headers=headers),
    )
    return {reply.status_code for reply in replies}


def test_a_token_guards_rankings_and_metrics_but_not_the_probes(ranker):
    with served(ranker, TOKEN) as client:
        for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
            assert statuses(client, {"Authorization": wrong}) == {401}
        assert statuses(client, {"Authorization": b"Bearer \xe9"}) == {401}
        refusal = client.post("/rank", params={"token": TOKEN}, content=b"{")
        assert (refusal.status_code, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
        for scheme in ("Bearer", "bearer"):
            headers = {"Authorization": f"{scheme} {TOKEN}", "Host": "ranker.example"}
            assert statuses(client, headers) == {200}
        for route in ("/healthz", "/readyz", "/openapi.json"):
            assert client.get(route).is_success


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "127.0.0.1", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_with_no_token_a_web_page_from_elsewhere_is_refused(client, headers, status):
    assert statuses(client, headers) == {status}


def test_the_token_comes_from_a_file_or_else_the_environment(tmp_path, monkeypatch):
    file = tmp_path / "token"
    monkeypatch.setenv(VARIABLE, "")
    assert read_token(None) is None
    monkeypatch.setenv(VARIABLE, "other")
    file.write_text(f"{TOKEN}\n")
    assert (read_token(None), read_token(file)) == ("other", TOKEN)
    for text in ("\n", f"{TOKEN} and more"):
        file.write_text(text)
        with pytest.raises(ConfigError, match="must hold a token") as error:
            read_token(file)
        assert TOKEN not in str(error.value)
