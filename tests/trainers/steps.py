"""Made-up inputs for a learner with the shop's tasks and fields, and ways to look at its state."""

import numpy as np
import pytest
import torch

from features.inputs import InputBuilder
from features.settings import Features, FeatureSettings
from stream.duration import DAY, MINUTE, Duration
from stream.events import EventLayout, Task
from stream.state import read_state, write_state
from trainers.learner import Learner, Step
from trainers.settings import ModelSettings

# Not read from a config, so that these tests run on a bare GPU host.
_FIELDS = Features(("segment",), ("category",), ("page",), ("price",))
_TASKS = {
    "click": Task(Duration(10 * MINUTE)),
    **dict.fromkeys(("stay", "cart"), Task(Duration(10 * MINUTE), "click")),
    "purchase": Task(Duration(3 * DAY), "click"),
}
FEATURES = FeatureSettings(EventLayout(_TASKS, _FIELDS), features=_FIELDS)
CLICK, STAY, CART, PURCHASE = range(4)
USER, ITEM, SEGMENT, CATEGORY, PAGE = range(5)
TASKS = 4

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def new_learner(seed=0, device="cpu", **settings):
    return Learner(ModelSettings(**settings), FEATURES, seed, torch.device(device))


def random_inputs(random, size=64):
    """All fields draw on the same twenty keys, and histories have every length from 0."""
    length = FEATURES.features.history
    filled = np.arange(length) < np.arange(size)[:, None] % (length + 1)
    return {
        "keys": random.integers(1, 21, (size, 5)),
        "history": random.integers(1, 21, (size, length)) * filled,
        "history_age": np.ones((size, length), np.float32) * filled,
        "dense": random.normal(size=(size, InputBuilder(FEATURES).dense)).astype(np.float32),
        "base_rate": np.full((size, TASKS), 0.5, np.float32),
        "pseudo_label": random.random((size, TASKS), np.float32),
        "stage": np.zeros(size, np.int8),
        "position": random.integers(1, 5, size, np.int32),
    }


def true_rates(inputs):
    """Odd items are clicked, and odd users go on from a click."""
    click, rest = (np.where(inputs["keys"][:, field] % 2, 0.85, 0.15) for field in (ITEM, USER))
    return np.column_stack([click, *[click * rest] * 3])


def sample_step(random, inputs, now=0):
    rates, size = true_rates(inputs), len(inputs["keys"])
    labels = random.random((size, 1)) < rates
    no_rows = np.zeros((0, TASKS), np.float32)
    in_time, counted = np.ones(TASKS, np.float32), np.ones((size, TASKS), bool)
    return Step(inputs, labels, in_time, no_rows, size, now, size, counted, np.arange(size))


def late_step(inputs, labels, expected):
    """Of corrections and revisits alone."""
    in_time, counted = np.ones(TASKS, np.float32), np.ones((0, TASKS), bool)
    return Step(inputs, labels, in_time, expected, 0, 0, 32, counted, np.arange(len(labels)))


def learn_samples(learner, step):
    return learner.learn(step, np.zeros((0, TASKS), np.float32))


def train(learner, steps, seed=0):
    random = np.random.default_rng(seed)
    for _ in range(steps):
        learn_samples(learner, sample_step(random, random_inputs(random)))
    learner.settle()
    return learner


def resume(fresh, saved, folder):
    """Through files, as a checkpoint goes."""
    folder.mkdir(exist_ok=True)
    write_state(saved.state_dict(), folder)
    fresh.load_state_dict(read_state(folder))
    return fresh


def frozen(state, path=""):
    """A copy of a state that `==` compares to the last bit."""
    if isinstance(state, list):
        state = dict(enumerate(state))
    if not isinstance(state, dict):
        return {path: state.tobytes() if isinstance(state, np.ndarray) else state}
    return {
        name: value
        for key, part in state.items()
        for name, value in frozen(part, f"{path}/{key}").items()
    }


def changed(before, after):
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def randomised(module):
    """In double precision, and with no parameter at zero, where a misplaced one would hide."""
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def softmax(logits, axis=0):
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def affine(stack, index, x):
    """One layer of a `StackedLinear` on one vector."""
    return stack.weight[index].detach().numpy() @ x + stack.bias[index, :, 0].detach().numpy()
