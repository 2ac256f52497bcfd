"""Whole replays on a GPU, beside the CPU's."""

import numpy as np

from tests.nearline.replays import SETTINGS, assert_same, config
from tests.trainers.steps import needs_cuda

pytestmark = needs_cuda
ON_GPU = config(trainer=SETTINGS["trainer"] | {"device": "cuda"})


def assert_close(run, expected):
    query = "SELECT COLUMNS('^p_') FROM predictions ORDER BY serial"
    given, wanted = (np.array(each.sql(query).columns) for each in (run, expected))
    np.testing.assert_allclose(given, wanted, atol=1e-3)
    assert_same(run, expected, but=("predictions", "counts"))


def test_a_gpu_predicts_what_the_cpu_does_and_continues_to_the_last_bit(
    shop_records, shop_run, learn
):
    whole, half = learn(shop_records, settings=ON_GPU), len(shop_records) // 2
    assert whole.manifest().trainer["device"] == "cuda"
    assert_close(whole, shop_run)
    assert_same(learn(shop_records[:half], shop_records[half:], settings=ON_GPU, out="two"), whole)


def test_a_run_moves_to_a_gpu_and_back(shop_records, shop_run, learn):
    third = len(shop_records) // 3
    learn(shop_records[:third])
    learn(shop_records[third : 2 * third], settings=ON_GPU)
    assert_close(learn(shop_records[2 * third :]), shop_run)
