"""A ranker or any app behind a port of its own, in this process."""

import threading
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from nearline.serving.app import make_app
from nearline.serving.listening import answer, bind


@contextmanager
def served(ranker, token=None):
    with ranker, answering(make_app(ranker, token)) as client:
        yield client


@contextmanager
def answering(app, port=0):
    """Yields a client."""
    stop = threading.Event()
    with bind("127.0.0.1", port, guarded=False) as listener:
        listener.listen()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=answer, args=(app, listener, stop))
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            stop.set()
            thread.join()


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *each.labels.values()): each.value for each in samples}
