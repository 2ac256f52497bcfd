import numpy as np
import pytest
import torch

import nearline
from tests.trainers import worlds
from tests.trainers.steps import new_learner, random_inputs, train
from trainers.position import PositionBias


def terms_of(bias, positions):
    return bias(bias.slots(torch.as_tensor(positions, dtype=torch.int32))).detach()


@pytest.mark.parametrize(("logged", "low", "high"), [(True, 0.94, 1.06), (False, 1.8, 2.6)])
def test_items_in_good_slots_score_higher_only_if_position_is_not_logged(
    tmp_path, logged, low, high
):
    log = tmp_path / "log.parquet"
    even = worlds.favoured_items(log, 45_000, logged=logged)[30_000:] % 2 == 0
    settings = {"tasks": {"click": {"window": "10m"}}, "shards": 1, "trainer": {"device": "cpu"}}
    run = nearline.replay(log, tmp_path / "run", settings).run
    query = "SELECT p_click FROM predictions ORDER BY impression_id::INT OFFSET 30000"
    p = run.sql(query)["p_click"].to_numpy()
    assert low < p[even].mean() / p[~even].mean() < high
    by_slot = 0.4 / np.arange(1, 9) ** 0.8
    assert p.mean() == pytest.approx((by_slot[:2].mean() + by_slot[5:].mean()) / 2, rel=0.05)


def test_a_score_does_not_depend_on_the_slot_that_the_item_got():
    learner, inputs = train(new_learner(), 5), random_inputs(np.random.default_rng(1))
    assert terms_of(learner.ranker.position, [1, 4]).diff(dim=0).all()
    moved = inputs | {"position": 5 - inputs["position"]}
    np.testing.assert_array_equal(learner.score(moved), learner.score(inputs))


def test_the_terms_average_zero_over_the_traffic():
    bias, traffic = PositionBias(2), torch.randint(-1, 40, (1000,), dtype=torch.int32)
    torch.nn.init.normal_(bias.steps)
    bias.observe(bias.slots(traffic), torch.ones(1000, dtype=torch.bool))
    terms = terms_of(bias, traffic)
    assert terms.std(0).min() > 0.5
    np.testing.assert_allclose(terms.mean(0), 0, atol=1e-5)


def test_early_slots_have_a_term_each_and_later_ones_share_by_doublings():
    bias = PositionBias(1)
    torch.nn.init.normal_(bias.steps)
    groups = [*([slot] for slot in range(-1, 13)), [13, 24], [25, 48], [10**5, 2**31 - 1]]
    terms = [set(terms_of(bias, each)[:, 0].tolist()) for each in groups]
    assert [len(each) for each in terms] == [1] * len(groups)
    assert len(set.union(*terms)) == len(groups)
