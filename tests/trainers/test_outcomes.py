import numpy as np
import pytest

from tests.trainers.steps import resume
from trainers.outcomes import WIDTH, OutcomeQueue, task_flags


@pytest.mark.parametrize("seed", range(5))
def test_the_queue_gives_what_sorting_does_through_ties_limits_and_resumes(tmp_path, seed):
    random, queue, plain = np.random.default_rng(seed), OutcomeQueue(), []
    for turn in range(200):
        rows = random.integers(0, [30, 3, 4, 4], (random.integers(0, 12), WIDTH))
        queue.push(rows)
        plain = sorted(plain + rows.tolist())
        if turn % 70 == 0:
            queue = resume(OutcomeQueue(), queue, tmp_path)
        assert queue.first_known(-1) == (plain[0][0] if plain else -1)
        through, most = int(random.integers(0, 32)), int(random.integers(0, 16))
        due = [row for row in plain if row[0] <= through][:most]
        assert queue.pop(through, most).tolist() == due
        plain = plain[len(due) :]
    assert queue.pop(30, 10**6).tolist() == plain
    assert queue.first_known(-1) == -1


def test_each_bit_of_the_labels_is_a_tasks_flag():
    flags = task_flags(np.array([0, 0b101, 1 << 31]), 32)
    assert np.argwhere(flags).tolist() == [[1, 0], [1, 2], [2, 31]]
