import logging

import pytest
from tenacity import wait_fixed

from nearline.webhook import courier
from tests.nearline.webhook.receivers import Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(courier, "_BACK_OFF", wait_fixed(0.02))
    monkeypatch.setattr(courier, "_LOOK", 0.02)
    # A command that ran earlier in this process may have taken the log for itself.
    monkeypatch.setattr(logging.getLogger("nearline"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("nearline"), "handlers", [])
    with Receiver() as receiver:
        yield receiver
