import numpy as np
import pytest
import torch

from stream.duration import DAY
from tests.trainers import steps
from tests.trainers.steps import changed, frozen, resume
from trainers.embeddings import EmbeddingTable, Gathered
from trainers.settings import ModelSettings

SIZE, RATE, EXPIRY = 4, 0.2, 8 * DAY
SMALL = {"embedding_memory_mb": 0.02}


def new_table(admit_after=1, **more):
    settings = ModelSettings(
        embedding_size=SIZE, embedding_learning_rate=RATE, admit_after=admit_after, **more
    )
    return EmbeddingTable(settings, EXPIRY, torch.device("cpu"))


def step(table, keys, now=0, gradient=1.0, counted=None):
    """Returns the most rows that the table had on the way."""
    keys = np.reshape(keys, (len(keys), -1))
    used = table.learn(keys, (len(keys) if counted is None else counted, keys.shape[1]), now)
    gathered = Gathered(table, *map(torch.from_numpy, used))
    most = len(table)
    (gathered.embeddings * torch.as_tensor(gradient)).sum().backward()
    table.update(gathered, gathered.by_row(gathered.embeddings.grad), torch.tensor(True))
    table.tidy(now)
    return most


def rows(table, keys):
    return table.look_up(torch.from_numpy(table.find(np.asarray(keys)))).numpy()


def kept(table, keys):
    return rows(table, keys).any(axis=1)


def stored_bytes(table):
    return sum(len(part) for part in frozen(table.state_dict()).values() if isinstance(part, bytes))


def test_rows_follow_row_wise_adagrad_and_no_other_row_moves():
    random, table = np.random.default_rng(0), new_table()
    # Keys that agree in their low bits, as ids that would share a bucket do.
    keys = (np.arange(1, 1501) << 32) + np.arange(1500) % 40
    weights, squares = np.zeros((1500, SIZE)), np.zeros(1500)
    for _ in range(20):
        chosen, gradient = random.integers(0, 1500, (100, 3)), random.normal(size=(100, 3, SIZE))
        others = np.setdiff1d(np.arange(1500), chosen)
        before = rows(table, keys[others])
        step(table, keys[chosen], gradient=gradient)
        for each in np.unique(chosen):
            total = gradient[chosen == each].sum(0)
            squares[each] = 0.999 * squares[each] + np.mean(total**2)
            weights[each] -= RATE * total / np.sqrt(squares[each] + 1e-3)
        np.testing.assert_array_equal(rows(table, keys[others]), before)
    np.testing.assert_allclose(rows(table, keys), weights, atol=1e-5)
    assert len(table) == np.count_nonzero(squares)


def test_the_same_id_has_a_row_in_each_field_and_the_history_uses_the_items():
    learner = steps.train(steps.new_learner(admit_after=1), 5)
    assert len(learner.table) == 5 * 20
    batches = []
    learner.ranker.register_forward_pre_hook(lambda _, given: batches.append(given[0]))
    inputs = steps.random_inputs(np.random.default_rng(0), 1)
    inputs["keys"][:] = inputs["history"][:, 0] = 7
    learner.score(inputs)
    fields, history = batches[0].fields[0], batches[0].history[0]
    assert len(fields.unique(dim=0)) == 5
    assert torch.equal(history[0], fields[steps.ITEM])
    assert not history[1:].any()


def test_an_id_is_admitted_at_its_nth_sample_within_a_step_or_across_steps():
    table = new_table(admit_after=3)
    step(table, [1, 1, 1, 2, 2, 3])
    assert kept(table, [1, 2, 3]).tolist() == [True, False, False]
    step(table, [2, 3])
    assert kept(table, [1, 2, 3]).tolist() == [True, True, False]
    assert len(table) == 2


def test_padding_and_uncounted_ids_earn_no_row():
    table = new_table()
    step(table, [0, 0, 1, 2, 2], counted=3)
    assert kept(table, [0, 1, 2]).tolist() == [False, True, False]
    assert len(table) == 1


def test_an_unused_id_expires_and_must_earn_its_row_again():
    table = new_table(admit_after=2)
    step(table, [1, 1, 2, 2])
    step(table, [2], now=EXPIRY)
    assert kept(table, [1, 2]).all()
    step(table, [2], now=EXPIRY + 2 * DAY)
    step(table, [1], now=EXPIRY + 2 * DAY)
    assert kept(table, [1, 2]).tolist() == [False, True]
    assert len(table) == 1


def test_a_reused_row_starts_as_one_in_a_new_table_does():
    table, fresh = new_table(), new_table()
    step(table, [1, 2, 3], gradient=50.0)
    step(table, [3], now=2 * EXPIRY)
    for each in (table, fresh):
        step(each, [4, 5], now=2 * EXPIRY)
    np.testing.assert_array_equal(rows(table, [4, 5]), rows(fresh, [4, 5]))
    assert len(table.state_dict()["weights"]) == 1 + 3


def test_the_cap_holds_and_the_least_recently_used_leave_first():
    random, table = np.random.default_rng(0), new_table(**SMALL)
    keys, last_used, left = np.arange(1, 400), np.zeros(399), 0
    for number in range(1, 150):
        chosen, before = random.integers(0, 399, 6), kept(table, keys)
        assert step(table, keys[chosen]) <= table.capacity
        last_used[chosen], after = number, kept(table, keys)
        assert last_used[before & ~after].max(initial=0) <= last_used[after].min()
        left += np.count_nonzero(before & ~after)
    assert left > 3 * table.capacity
    assert len(table) > 0.85 * table.capacity


def test_a_step_that_wants_more_rows_than_the_cap_stays_within_it():
    table = new_table(**SMALL)
    for start in range(1, 20_000, 1000):
        keys = np.arange(start, start + 1000)
        assert step(table, keys) == table.capacity
        assert kept(table, keys).any()
        assert np.count_nonzero(kept(table, np.arange(20_001))) == len(table)
    assert stored_bytes(table) <= SMALL["embedding_memory_mb"] * 2**20


def test_ids_that_never_earn_a_row_do_not_outgrow_the_cap():
    table = new_table(admit_after=2, **SMALL)
    for start in range(1, 5000, 50):
        step(table, np.arange(start, start + 50))
    assert stored_bytes(table) <= SMALL["embedding_memory_mb"] * 2**20


def test_looking_up_changes_no_state():
    table = new_table()
    step(table, [1, 2])
    before = frozen(table.state_dict())
    assert kept(table, [0, 1, 99]).tolist() == [False, True, False]
    assert not changed(before, frozen(table.state_dict()))


@pytest.mark.parametrize("saved_at", [0, 1, 37])
def test_a_resumed_table_goes_on_exactly_through_admission_expiry_and_eviction(tmp_path, saved_at):
    batches = np.random.default_rng(0).integers(1, 300, (80, 30))
    whole, halves = (new_table(admit_after=2, **SMALL) for _ in range(2))
    for number, keys in enumerate(batches):
        if number == saved_at:
            halves = resume(new_table(admit_after=2, **SMALL), halves, tmp_path)
        for table in (whole, halves):
            step(table, keys, now=number * DAY // 2)
    assert len(whole)
    assert not changed(frozen(whole.state_dict()), frozen(halves.state_dict()))
