"""The paper's method, checked against hand-computed cases."""

from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.learning.adaboost import fit_adaboost, update_adaboost
from scenewise.learning.cotraining import Thresholds, is_useful, predict_pseudo_label
from scenewise.learning.model.coefficients import ABSENT_BIN, BIN_COUNT
from scenewise.learning.model.ensemble import KERNEL, PSEUDO_COUNT, AdaBoostEnsemble
from scenewise.learning.model.starter import LabelledBins
from scenewise.learning.pca import compute_principal_axes, fit_coefficients

LOW, MID, HIGH = 2, 12, 21  # so far apart that smoothing does not join them


def make_ensemble(tables, errors):
    """Each table gives, for some bins, the counts of each class (pseudo-counts included)."""
    counts = np.zeros((len(tables), BIN_COUNT, 3))
    for index, table in enumerate(tables):
        for bin_index, row in table.items():
            counts[index, bin_index] = np.array(row) - PSEUDO_COUNT
    return AdaBoostEnsemble(counts, 10 * (1 - np.array(errors)), 10 * np.array(errors))


SEPARABLE_TABLE = {LOW: [8, 1, 1], MID: [1, 8, 1], HIGH: [1, 1, 8]}


class FakePoisson:
    def __init__(self, *draws):
        self.draws, self.means = list(draws), []

    def __call__(self, mean):
        self.means.append(mean)
        return self.draws.pop(0)


def test_pca_keeps_99_percent_of_the_variance():
    # Variances in the ratio 900 : 91 : 9 need two axes; 900 : 89 : 11 need three.
    for variances, count in ([900, 91, 9], 2), ([900, 89, 11], 3):
        points = np.diag(np.sqrt(variances))
        axes = compute_principal_axes(np.vstack([points, -points]) + 5)
        assert np.allclose(np.abs(axes), np.eye(3)[:, :count])


def test_people_and_vehicles_each_have_a_subspace():
    line = np.linspace(-1, 1, 9)[:, None]
    context = np.vstack([line * [1, 0, 0], line * [0, 1, 0], line * [0, 0, 1]]).astype(np.float32)
    axes = fit_coefficients({"context": context}, np.repeat([0, 1, 2], 9), ["geometry"]).axes
    assert (np.abs(axes["geometry"]) > 1e-6).tolist() == [[1, 0], [0, 1], [0, 0]]


def test_a_base_classifier_is_bayes_rule_on_smoothed_histograms():
    _, ensemble = fit_adaboost(
        np.array([[MID], [MID], [MID], [MID + 1]]), np.array([0, 0, 0, 1]), 2, 1
    )
    peak, neighbour = 0.39894, 0.24197  # the unit Gaussian at 0 and 1
    counts = np.array([3 * peak, neighbour]) + PSEUDO_COUNT
    assert ensemble.posteriors[0, MID] == pytest.approx(counts / counts.sum(), abs=1e-4)


def test_adaboost_by_hand():
    # Column 1 gets only the last of 6 wrong: error 1/6, vote log 5. That example then weighs 3
    # and the others 0.6 each. Column 0 gets the first two wrong: 1.2 / 6, vote log 4.
    labels = np.array([0, 0, 0, 1, 1, 1])
    bins = np.array([[HIGH, LOW], [HIGH, LOW], [LOW, LOW], [HIGH, HIGH], [HIGH, HIGH], [HIGH, LOW]])
    selected, ensemble = fit_adaboost(bins, labels, 2, 5)
    assert selected.tolist() == [1, 0]
    assert ensemble.weights == pytest.approx([log(5), log(4)])
    assert ensemble.right == pytest.approx([5, 4.8])
    scores = ensemble.predict_scores(bins[:, selected])
    assert scores[0] == pytest.approx([log(5) / log(20), log(4) / log(20)])
    assert scores[3] == pytest.approx([0, 1])


def test_voting_stops_at_the_first_classifier_no_better_than_chance():
    ensemble = make_ensemble([SEPARABLE_TABLE] * 3, [0.2, 0.5, 0.1])
    assert ensemble.predict_scores(np.array([[LOW, MID, MID]]))[0] == pytest.approx([1, 0, 0])
    ensemble.right[1] = 15  # none was discarded, so it comes back: votes of log 4, log 3, log 9
    ensemble.refresh()
    assert ensemble.predict_scores(np.array([[LOW, MID, MID]]))[0, 1] == pytest.approx(
        log(27) / log(108)
    )


def test_a_view_without_input_abstains():
    ensemble = make_ensemble([SEPARABLE_TABLE] * 2, [0.1, 0.4])
    assert ensemble.predict_scores(np.array([[ABSENT_BIN, MID]]))[0] == pytest.approx([0, 1, 0])
    update_adaboost(ensemble, np.array([ABSENT_BIN, MID]), 1, FakePoisson(1))
    assert ensemble.right == pytest.approx([9, 7])


def test_online_update_by_hand():
    ensemble = make_ensemble(
        [SEPARABLE_TABLE, SEPARABLE_TABLE, {MID: [1, 1.5, 1]}], [0.2, 0.3, 0.4]
    )
    before, poisson = ensemble.counts.copy(), FakePoisson(1, 0, 2)
    update_adaboost(ensemble, np.array([LOW, MID, MID]), 0, poisson)
    # First: right, so 9 of 11, and the importance is 1 / (2 * 9/11). Second: wrong.
    second = 11 / 18
    third = second / (2 * (3 + second) / (10 + second))
    assert poisson.means == pytest.approx([1, second, third])
    # Third: two copies add 0.8 to a count of 1, which now beats 1.5.
    assert ensemble.right == pytest.approx([9, 7, 6 + third])
    assert ensemble.wrong == pytest.approx([2, 3 + second, 4])
    added = ensemble.counts - before
    assert added[..., 0] == pytest.approx(np.array([KERNEL[LOW], 0 * KERNEL[MID], 2 * KERNEL[MID]]))
    assert not added[..., 1:].any()


def test_both_thresholds_by_hand():
    ensemble = make_ensemble(
        [SEPARABLE_TABLE, {LOW: [6, 3, 1], MID: [2, 5, 3], HIGH: [1, 2, 7]}], [0.1, 0.25]
    )
    validation = LabelledBins(np.array([[LOW, LOW], [MID, LOW], [HIGH, HIGH]]), np.array([0, 1, 2]))
    thresholds = Thresholds.from_validation(ensemble, validation)
    assert thresholds.base == pytest.approx(np.array([[0.1, 0.1, 0.1], [0.6, 0.3, 0.1]]))
    # The vehicle got the second classifier's vote, log 3 of log 27, for person.
    assert thresholds.ensemble == pytest.approx([1 / 3, 0, 0])


def test_a_pseudo_label_needs_a_quorum_for_exactly_one_class():
    uncertain_bin = 7
    ensemble = make_ensemble([{**SEPARABLE_TABLE, uncertain_bin: [1, 1, 2]}] * 30, [0.3] * 30)
    thresholds = Thresholds(np.full((30, 3), 0.7), np.full(3, 0.6))

    def make_bins(*confident_bins):
        return np.array([*confident_bins] + [uncertain_bin] * (30 - len(confident_bins)))

    assert predict_pseudo_label(ensemble, thresholds, make_bins(MID, MID)) is None
    assert predict_pseudo_label(ensemble, thresholds, make_bins(MID, MID, MID, LOW, LOW)) == 1
    assert predict_pseudo_label(ensemble, thresholds, make_bins(*[MID] * 9, LOW, LOW, LOW)) is None
    assert is_useful(ensemble, thresholds, make_bins(*[MID] * 17), 1)
    assert not is_useful(ensemble, thresholds, make_bins(*[MID] * 19), 1)


@pytest.mark.parametrize("seed", range(3))
def test_online_boosting_approaches_batch_boosting(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=12_000)
    values = random.normal(labels[:, None] * np.linspace(0.7, 1.5, 8), 1)
    bins = (values * 3 + 10).clip(0, BIN_COUNT - 1).astype(int)
    selected, batch = fit_adaboost(bins[:8000], labels[:8000], 2, 8)
    bins = bins[:, selected]
    online = AdaBoostEnsemble(np.zeros((8, BIN_COUNT, 2)), np.ones(8), np.ones(8))
    gaps, poisson = [], np.random.default_rng(seed).poisson
    for first, last in (0, 40), (40, 8000):
        for row in range(first, last):
            update_adaboost(online, bins[row], labels[row], poisson)
        online.refresh()
        gaps.append(np.abs(online.weights - batch.weights).mean())
    online_labels, batch_labels = (
        model.predict_scores(bins[8000:]).argmax(axis=1) for model in (online, batch)
    )
    assert gaps[1] < min(0.1, gaps[0] / 2)
    assert (online_labels == batch_labels).mean() > 0.95
    assert (online_labels == labels[8000:]).mean() > (batch_labels == labels[8000:]).mean() - 0.01


@given(st.integers(0, 2**32))
def test_scores_remain_a_distribution_after_random_updates(seed):
    random = np.random.default_rng(seed)
    ensemble = make_ensemble([SEPARABLE_TABLE] * 6, random.uniform(0, 0.45, 6))
    bins = random.integers(ABSENT_BIN + 1, size=(50, 6))
    for row in bins:
        update_adaboost(ensemble, row, random.integers(3), random.poisson)
    ensemble.refresh()
    scores = ensemble.predict_scores(bins)
    assert (scores >= 0).all() and set(scores.sum(axis=1).round(4)) <= {0, 1}
    assert np.allclose(scores, [ensemble.predict_scores(row[None])[0] for row in bins])
