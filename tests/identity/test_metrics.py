import numpy as np
import pytest
from scipy.stats import permutation_test
from sklearn.metrics import balanced_accuracy_score, roc_curve, top_k_accuracy_score

from nearveil.errors import InputError
from nearveil.identity import metrics


def simulate(seed, users=30, probes=8):
    """Users differ in how well they are recognised, so their probes are not independent."""
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(users), probes)
    scores = rng.normal(size=(len(truth), users))
    scores[np.arange(len(truth)), truth] += rng.normal(2, 1, users)[truth]
    return scores, truth


def curve_of(scores, truth):
    return metrics.error_curve(*metrics.genuine_and_impostor(scores, truth))


def test_top_k_agrees_with_scikit_learn():
    scores, truth = (values[5:] for values in simulate(0))
    for k in 1, 5:
        expected = top_k_accuracy_score(truth, scores, k=k)
        assert metrics.top_k_credit(scores, truth, k).mean() == pytest.approx(expected)
    estimate = metrics.mean_over_users(metrics.top_k_credit(scores, truth), truth)
    assert estimate.value == pytest.approx(balanced_accuracy_score(truth, scores.argmax(axis=1)))


def test_tied_users_share_the_credit():
    scores = [[1, 1, 1, 1], [9, 1, 1, 0], [9, 1, 1, 0]]
    assert metrics.top_k_credit(scores, [2, 1, 3], 1).tolist() == [1 / 4, 0, 0]
    assert metrics.top_k_credit(scores, [2, 1, 3], 2).tolist() == [1 / 2, 1 / 2, 0]


@pytest.mark.parametrize("decimals", [0, 9])
def test_the_curve_agrees_with_scikit_learn(decimals):
    scores, truth = simulate(1)
    scores, is_own = scores.round(decimals), np.arange(30) == truth[:, None]
    far, accepted, thresholds = roc_curve(is_own.ravel(), scores.ravel(), drop_intermediate=False)
    curve = curve_of(scores, truth)
    assert np.allclose([curve.far, 1 - curve.frr, curve.thresholds], [far, accepted, thresholds])
    assert curve.equal_error_rate == pytest.approx(np.interp(0, far + accepted - 1, far))
    point = curve.at_far(0.05)
    assert point.far == np.mean(scores[~is_own] >= point.threshold) <= 0.05
    assert point.frr == pytest.approx(1 - accepted[far <= 0.05].max())


@pytest.mark.parametrize(
    ("genuine", "impostor", "rate"),
    [
        ([1, 1], [1, 1, 1], 0.5),
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
        ([-np.inf, 2], [-np.inf, -np.inf, 0], 0.5),
        ([-np.inf], [-np.inf], 1),
    ],
)
def test_equal_error_rates_at_the_edges(genuine, impostor, rate):
    curve = metrics.error_curve(genuine, impostor)
    assert curve.equal_error_rate == rate
    assert curve.at_far(1).threshold > -np.inf


def test_the_equal_error_rate_comes_with_its_threshold():
    curve = metrics.error_curve([0.9, 0.8, 0.4], [0.5, 0.3, 0.1])
    assert curve.equal_error_rate == pytest.approx(1 / 3)
    assert curve.at_equal_error() == pytest.approx((0.5, 1 / 3, 1 / 3))


def test_replicates_equal_the_rates_of_resampled_users():
    scores, truth = simulate(2)
    curve = curve_of(scores, truth)
    point = curve.at_far(0.01)
    replicates = np.transpose(metrics.resampled_errors(scores, truth, curve, point, resamples=5))
    draws = np.random.default_rng(0).multinomial(30, np.full(30, 1 / 30), 5)
    for (equal, far, frr), counts in zip(replicates, draws, strict=True):
        rows = np.repeat(np.arange(len(truth)), counts[truth])
        own, others = metrics.genuine_and_impostor(scores[rows], truth[rows])
        assert equal == pytest.approx(metrics.error_curve(own, others).equal_error_rate, abs=0.003)
        expected = np.mean(others >= point.threshold), np.mean(own < point.threshold)
        assert (far, frr) == pytest.approx(expected)


def test_intervals_cover_the_true_rate():
    estimates = [
        metrics.mean_over_users(metrics.top_k_credit(scores, truth), truth, resamples=200)
        for scores, truth in map(simulate, range(200))
    ]
    value, low, high = np.transpose(estimates)
    assert 0.89 <= np.mean((low <= value.mean()) & (value.mean() <= high)) <= 0.99


@pytest.mark.parametrize("users", [3, 11])
def test_the_chance_of_a_lead_is_that_of_an_exact_permutation_test(users):
    first, second = np.random.default_rng(0).random((2, users))
    first += 0.3
    exact = permutation_test([first - second], np.mean, permutation_type="samples").pvalue
    assert metrics.lead_by_luck(first, second) == pytest.approx(exact, abs=0.015)
    assert metrics.lead_by_luck(first, first) == 1


def test_bad_scores_are_refused():
    with pytest.raises(InputError, match="NaN"):
        metrics.top_k_credit([[np.nan, 1]], [0])
    with pytest.raises(InputError, match="no column"):
        metrics.top_k_credit([[0, 1]], [-1])
    with pytest.raises(InputError, match="genuine and impostor"):
        metrics.error_curve([1], [])
    with pytest.raises(InputError, match="NaN"):
        metrics.error_curve([1], [np.nan, 0])
