import numpy as np
import pytest
import torch

from features.inputs import ACTIVITY_COLUMNS
from stream.duration import DAY
from tests.trainers import steps
from tests.trainers.steps import affine, randomised, softmax
from trainers.weighting.fixed import Users
from trainers.weighting.stan import (
    MAX_EVIDENCE,
    STAN,
    WEIGHT_RANGE,
    BetaSmoothing,
    PreferenceNetwork,
)

FIELDS, SIZE, TASKS = 2, 4, 3


def plain_preference(network, fields, activity):
    given = {name: value.numpy() for name, value in network.state_dict().items()}
    own_row = given["activity.weight"] @ activity + given["activity.bias"]
    u = np.vstack([fields, own_row]) + given["field_marks"]
    query, key, value = (u @ w.T for w in np.split(given["query_key_value.weight"], 3))
    u = u + softmax(query @ key.T / np.sqrt(SIZE), axis=1) @ value
    logits = []
    for k in range(TASKS):
        s = u * softmax(np.array([affine(network.select, k, row) for row in u]))
        hidden = np.maximum(affine(network.towers.hidden, k, s.T.ravel()), 0)
        logits.append(affine(network.towers.output, k, hidden)[0])
    return logits


def test_the_preference_network_follows_its_formula():
    network = randomised(PreferenceNetwork(FIELDS, SIZE, TASKS))
    fields = torch.randn(6, FIELDS, SIZE).double()
    activity = torch.randn(6, ACTIVITY_COLUMNS).double()
    users = zip(fields.numpy(), activity.numpy(), strict=True)
    expected = [plain_preference(network, *user) for user in users]
    np.testing.assert_allclose(network(fields, activity).detach(), expected, atol=1e-12)


def preference_after(name=None, columns=None):
    """What a trained learner's preference network says when those inputs are shuffled."""
    learner, random, outputs = steps.train(steps.new_learner(), 3), np.random.default_rng(1), []
    inputs = steps.random_inputs(random)
    inputs["stage"][::2] = 3
    if name:
        inputs[name][..., columns] = inputs[name][::-1][..., columns].copy()
    network = learner.ranker.weighting.preference
    network.register_forward_hook(lambda _, __, output: outputs.append(output.detach()))
    steps.learn_samples(learner, steps.sample_step(random, inputs))
    return outputs[0]


@pytest.mark.parametrize(
    ("name", "columns", "seen"),
    [
        ("keys", steps.USER, True),
        ("keys", steps.SEGMENT, True),
        ("dense", slice(ACTIVITY_COLUMNS), True),
        ("keys", [steps.ITEM, steps.CATEGORY, steps.PAGE], False),
        ("dense", slice(ACTIVITY_COLUMNS, None), False),
        *[(name, slice(None), False) for name in ("history", "pseudo_label", "stage", "position")],
    ],
)
def test_the_preference_sees_only_the_users_fields_and_activity(name, columns, seen):
    assert torch.equal(preference_after(name, columns), preference_after()) != seen


def users_with(pseudo_label, rate=0.2):
    size = len(pseudo_label)
    fields, activity = torch.randn(size, FIELDS, SIZE), torch.randn(size, ACTIVITY_COLUMNS)
    rates = torch.full((size, TASKS), rate)
    return Users(fields, activity, rates, pseudo_label)


def new_stan():
    return STAN(FIELDS, SIZE, TASKS, DAY, seed=0)


def pref(stan, users):
    logits = stan.preference(users.fields, users.activity).detach().numpy()
    rate = users.population_rate.numpy()
    return 1 / (1 + np.exp(-logits) * (1 - rate) / rate)


def test_the_stage_loss_is_the_squared_error_of_the_users_with_history():
    stan, users = new_stan(), users_with(torch.rand(20, TASKS))
    users.pseudo_label[12:] = torch.nan
    expected = ((users.pseudo_label.numpy() - pref(stan, users))[:12] ** 2).sum()
    assert stan(users)[0].item() == pytest.approx(expected, rel=1e-5)


def test_with_no_history_there_is_no_stage_loss_and_no_gradient():
    stan = new_stan()
    loss, _ = stan(users_with(torch.full((20, TASKS), torch.nan)))
    loss.backward()
    assert loss == 0
    assert not any(parameter.grad.any() for parameter in stan.parameters())


def test_the_stage_loss_makes_the_preference_follow_the_pseudo_labels():
    stan, users = new_stan(), users_with(0.1 + 0.8 * torch.rand(8, TASKS))
    optimiser = torch.optim.Adam(stan.parameters(), 0.01)
    assert np.abs(pref(stan, users) - users.pseudo_label.numpy()).max() > 0.4
    for _ in range(150):
        optimiser.zero_grad()
        stan(users)[0].backward()
        optimiser.step()
    np.testing.assert_allclose(pref(stan, users), users.pseudo_label, atol=0.03)


def test_a_users_preferences_in_one_step_are_the_evidence_of_the_next():
    learner, random, outputs = steps.new_learner(), np.random.default_rng(1), []
    stan, inputs = learner.ranker.weighting, steps.random_inputs(random, 3)
    stan.register_forward_hook(lambda _, __, output: outputs.append(output[1].numpy()))
    inputs["keys"][:, steps.USER] = [5, 6, 5]
    steps.learn_samples(learner, steps.sample_step(random, inputs))
    learner.settle()
    a, _ = stan.memory.parameters(np.array([5, 6]), np.full((2, steps.TASKS), 0.5, np.float32), 0)
    first, other, second = outputs[0]
    np.testing.assert_allclose(a, [1 + first + 2 * second, 1 + other], rtol=1e-6)


def evidence(memory, keys, prefs, rate=0.5, now=0):
    """Each sample's a and b, once it has been taken in."""
    prefs, after = np.asarray(prefs, np.float32).reshape(len(keys), 1, -1), []
    for key, each in zip(np.reshape(keys, (-1, 1)), prefs, strict=True):
        memory.add(key, each, now)
        after.append(memory.parameters(key, np.full_like(each, rate), now))
    return np.concatenate(after, axis=1)


def test_below_the_cap_the_recurrence_is_the_papers_for_each_user_and_task():
    random, memory = np.random.default_rng(0), BetaSmoothing(2, DAY, 0)
    keys, prefs = random.permutation(np.repeat([1, 2, 3], 44)), random.random((132, 2))
    state, expected = dict.fromkeys(keys, (1, 1, 0)), []
    for key, p in zip(keys, prefs, strict=True):
        a, b, c = state[key]
        state[key] = a + p * (c + 1), b + (1 - p) * (c + 1), c + 1
        expected.append(state[key][:2])
    parts = [evidence(memory, keys[part], prefs[part]) for part in (slice(50), slice(50, None))]
    given = np.concatenate([np.stack(part, axis=1) for part in parts])
    np.testing.assert_allclose(given, expected, rtol=1e-5)


def test_past_the_cap_the_evidence_stops_growing_and_follows_a_change():
    a, b = evidence(BetaSmoothing(1, DAY, 0), [1] * 3000, [0.1] * 2850 + [0.8] * 150)
    np.testing.assert_allclose((a + b)[45:], MAX_EVIDENCE + 2, rtol=1e-5)
    np.testing.assert_allclose((a / (a + b))[[2849, -1], 0], [0.1, 0.8], atol=0.005)


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.5, 0.9])
def test_a_new_or_anonymous_user_starts_at_the_populations_rate(rate):
    a, b = evidence(BetaSmoothing(1, DAY, 0), [7, 0], [rate, 0.99], rate)
    np.testing.assert_allclose(a / (a + b), rate, rtol=1e-4)


@pytest.mark.parametrize(("gap", "total"), [(DAY, 2 + 1 + 2 + 3), (DAY + 1, 2 + 1)])
def test_a_user_away_for_longer_than_the_expiry_starts_again(gap, total):
    memory = BetaSmoothing(1, DAY, 0)
    evidence(memory, [1, 1], [0.3, 0.3])
    assert sum(evidence(memory, [1], [0.3], now=gap)).item() == pytest.approx(total)


def weights_of(keys_and_factors):
    """The last of 30 steps on a common and a rare task. A factor scales the user's preference."""
    memory = BetaSmoothing(2, DAY, 0)
    for step in range(30):
        keys, factors = keys_and_factors(step)
        rate = np.tile(np.float32([0.3, 0.002]), (len(keys), 1))
        weights = memory.weights(keys, rate, step)
        memory.add(keys, rate * np.float32(factors)[:, None], step)
    return weights


def test_new_users_weigh_as_much_as_old_ones_also_on_a_rare_task():
    old = np.arange(1, 1001)
    weights = weights_of(lambda step: (np.append(old, old + 1000 * (step + 1)), np.ones(2000)))
    np.testing.assert_allclose([weights[:1000].mean(0), weights[1000:].mean(0)], 1, atol=0.08)


def test_weights_average_about_one_and_follow_the_preference_within_their_range():
    weights = weights_of(lambda _: (np.arange(1, 2001), np.repeat([0.7, 1.3], 1000)))
    np.testing.assert_allclose(weights.mean(0), 1, atol=0.06)
    np.testing.assert_allclose(
        [weights[:1000, 0].mean(), weights[1000:, 0].mean()], [0.7, 1.3], atol=0.02
    )
    assert (weights.min(), weights.max()) == WEIGHT_RANGE


def test_a_preference_is_the_mean_of_the_evidence_while_it_lasts():
    memory = BetaSmoothing(1, 10 * DAY, seed=0)
    ann, bob, stranger = (n << 40 for n in (1, 2, 3))
    memory.add(np.array([bob]), np.array([[0.9]], np.float32), 0)
    memory.add(np.array([ann, ann]), np.array([[0.1], [0.4]], np.float32), 5 * DAY)
    everyone = np.array([ann, stranger, bob])
    np.testing.assert_allclose(memory.preferences(everyone, 10 * DAY), [[0.3], [0.9]], rtol=1e-6)
    np.testing.assert_allclose(memory.preferences(everyone, 11 * DAY), [[0.3]], rtol=1e-6)
