"""The lake's tables of these measures."""

from stream.events import EventLayout


def columns(layout: EventLayout) -> dict[str, list]:
    return {}
