"""The one page: live it fetches its data again and again, and as a file it holds all it needs."""

import base64
import hashlib
from functools import cache
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

PLOTLY = "plotly.min.js"

_WEB = files("nearline.monitor") / "web"
_SCRIPTS = "text charts verdict stages behaviour flows models feeds users main"


def live_page() -> str:
    """It has no data, so it can ask for the token, and Plotly loads while the run is read."""
    return _page(None, None, f'<script defer src="{PLOTLY}"></script>', live_policy())


def offline_page(data: dict[str, Any], users: list) -> str:
    library = plotly_js()
    return _page(data, users, f"<script>{library}</script>", _policy(_digest(library), "'none'"))


def live_policy() -> str:
    return _policy("'self'", "'self'")


def plotly_js() -> str:
    # With this hint Chromium compiles it once, and off the page's thread.
    library = (files("plotly") / "package_data" / PLOTLY).read_text(encoding="utf-8")
    return f"//# allFunctionsCalledOnLoad\n{library}"


def _page(data: dict[str, Any] | None, users: object, library: str, policy: str) -> str:
    sentences = []
    if verdict := data and data["verdict"]:
        alerts = [row["detail"] for row in verdict["open"]]
        sentences = [verdict["headline"], *alerts, *verdict["unchecked"]]
    return Template(_read("page.html")).substitute(
        policy=policy,
        style=_read("page.css"),
        plain="".join(f"<p>{escape(sentence)}</p>" for sentence in sentences),
        data=_embedded(data),
        users=_embedded(users),
        script=_script(),
        library=library,
    )


def _policy(library: str, server: str) -> str:
    # Plotly styles its charts inline. A style can load nothing, since no source is allowed.
    return (
        f"default-src 'none'; script-src {_digest(_script())} {library}; connect-src {server}; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _embedded(data: object) -> str:
    """JSON in which no text can end the script element that holds it, or begin a comment."""
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


@cache
def _script() -> str:
    return "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS.split())])


def _read(name: str) -> str:
    return (_WEB / name).read_text(encoding="utf-8")
