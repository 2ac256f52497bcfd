import numpy as np
import pytest
import torch

from tests.trainers.steps import affine, randomised, softmax
from trainers.backbones.ple import PLE
from trainers.settings import ModelSettings

INPUTS, TASKS = 7, 3


def network(layers, own, shared):
    settings = ModelSettings(expert_layers=layers, task_experts=own, shared_experts=shared)
    return randomised(PLE(INPUTS, TASKS, settings))


def branch(stack, index, x, experts, size):
    rows = affine(stack, index, x)
    outputs = [np.maximum(rows[e * size : (e + 1) * size], 0) for e in range(experts)]
    return outputs, rows[experts * size :]


def mixed(gate, experts):
    return sum(share * expert for share, expert in zip(softmax(gate), experts, strict=True))


def plain_ple(ple, x, layers, own, shared):
    below, shared_below = [x] * TASKS, x
    for layer, size in zip(ple.layers, layers, strict=True):
        tasks = [branch(layer.own, k, below[k], own, size) for k in range(TASKS)]
        ours, gate = branch(layer.shared, 0, shared_below, shared, size) if shared else ([], None)
        below = [mixed(task_gate, mine + ours) for mine, task_gate in tasks]
        if shared and layer is not ple.layers[-1]:
            shared_below = mixed(gate, [mine[e] for e in range(own) for mine, _ in tasks] + ours)
    return below


@pytest.mark.parametrize("layers", [(5,), (6, 4), (6, 5, 4)])
@pytest.mark.parametrize(("own", "shared"), [(1, 1), (2, 3), (3, 1), (1, 0), (2, 0)])
def test_it_equals_a_loop_over_rows_tasks_and_experts(layers, own, shared):
    ple, x = network(layers, own, shared), torch.randn(INPUTS, 9, dtype=torch.float64)
    expected = [plain_ple(ple, row, layers, own, shared) for row in x.T.numpy()]
    np.testing.assert_allclose(ple(x).detach().permute(2, 0, 1), expected, atol=1e-12)


def tasks_reached(ple, task):
    ple(torch.randn(INPUTS, 32, dtype=torch.float64))[task].sum().backward()
    return [bool(gradient.any()) for gradient in ple.layers[0].own.weight.grad]


@pytest.mark.parametrize("task", range(TASKS))
def test_in_one_layer_a_task_trains_its_own_and_the_shared_experts_only(task):
    ple = network((5,), 2, 2)
    assert tasks_reached(ple, task) == [k == task for k in range(TASKS)]
    assert ple.layers[0].shared.weight.grad.any()


def test_a_second_layer_reaches_other_tasks_only_through_shared_experts():
    assert tasks_reached(network((5, 4), 2, 1), 0) == [True, True, True]
    assert tasks_reached(network((5, 4), 2, 0), 0) == [True, False, False]
