import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from nearveil.errors import InputError
from nearveil.hashing import PStableHash, pstable_collision_probability
from nearveil.identity.paper import (
    Bins,
    ModeClosestHash,
    NearestNeighbour,
    noise,
    random_profiles,
    sparsity,
    true_noise,
)
from nearveil.identity.paper.distances import as_profiles

SMALL = {"n_hashes": 70, "rounds": 5, "random_state": 1}
MATCHERS = [
    NearestNeighbour(),
    Bins(by="vote", **SMALL),
    Bins(by="distance", **SMALL),
    ModeClosestHash(**SMALL),
]
each_matcher = pytest.mark.parametrize("matcher", MATCHERS, ids=["nn", "vote", "distance", "mch"])

EXAMPLE_USERS = [[1, 1, 0, 0, 1], [1, 0, 0, 1, 0], [0, 1, 1, 0, 1], [0, 0, 1, 1, 0]]
EXAMPLE_PROBE = [[0, 0, 0, 1, 0]]
EXAMPLE_HASHER = PStableHash(
    vectors=[[-1.3, 0.8, 0.3, -1, 1.7], [-0.3, 0.3, -0.6, 0.9, -1.2], [0.1, -0.5, -2.4, 0, -1.2]],
    width=1.0,
    offset=0.8,
)


@pytest.fixture(scope="module")
def profiles():
    return random_profiles(12, 200, sparsity=0.7, noise=0.03, random_state=0)


@pytest.fixture(scope="module")
def strangers():
    return random_profiles(25, 200, sparsity=0.7, random_state=5)[0]


def hashes_of(matcher, rows):
    hashed = matcher.family_.of(as_profiles(np.asarray(rows)))
    return [hashed.hashes(number) for number in range(matcher.rounds_)]


def test_the_worked_example_of_section_3_1():
    bins = Bins(by="vote", hasher=EXAMPLE_HASHER).fit(EXAMPLE_USERS)
    assert bins.hashes_[0].tolist() == [[2, -1, -1], [-2, 1, 0], [3, -1, -4], [0, 1, -2]]
    assert hashes_of(bins, EXAMPLE_PROBE)[0].tolist() == [[-1, 1, 0]]
    # User 1 shares two hashes and wins the vote; user 3 shares one.
    assert bins.decision_function(EXAMPLE_PROBE)[0] == pytest.approx([0, 1 + 2 / 6, 0, 1 / 6])
    assert bins.predict(EXAMPLE_PROBE).tolist() == [1]


def test_the_worked_examples_candidates_are_equally_near():
    bins = Bins(by="distance", hasher=EXAMPLE_HASHER).fit(EXAMPLE_USERS)
    scores = bins.decision_function(EXAMPLE_PROBE)[0]
    assert np.floor(scores).tolist() == [0, 1, 0, 1]
    assert scores[1] == scores[3]


def test_the_defaults_are_the_papers():
    settings = [(m.n_hashes, m.width, m.rounds) for m in (Bins(), ModeClosestHash())]
    assert settings == [(1_000, 10, 100), (4_000, 1, 10)]


@pytest.mark.parametrize("scale", [1, 5_000])
def test_the_kernel_hashes_as_pstablehash_does(scale):
    rows = sparse.random_array((30, 90), density=0.3, rng=0).toarray() * scale
    matcher = ModeClosestHash(150, width=0.7, rounds=2, random_state=3).fit(rows)
    for number, hashes in enumerate(matcher.hashes_):
        differences = hashes - matcher.family_.hasher(number).transform(rows)
        assert np.abs(differences).max() <= 1
        assert np.mean(differences != 0) < 0.005
    assert not np.array_equal(*matcher.hashes_)


def test_summing_a_row_by_its_zeros_changes_no_hash():
    rows = random_profiles(9, 300, sparsity=0.1, random_state=0)[0]
    binary, doubled = (
        ModeClosestHash(70, width=scale, rounds=1, random_state=3).fit(rows * scale)
        for scale in (1, 2)
    )
    assert np.array_equal(binary.hashes_, doubled.hashes_)


def test_hashes_collide_as_the_formula_says():
    rows = np.zeros((2, 50))
    rows[0, :4] = rows[1, 4:9] = 1
    first, second = Bins(40_000, width=4, rounds=1, random_state=0).fit(rows).hashes_[0]
    expected = pstable_collision_probability(3, width=4)
    assert np.mean(first == second) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("width", [1, 0.001])
def test_mode_closest_hash_follows_algorithms_1_and_2(profiles, strangers, width):
    matcher = ModeClosestHash(width=width, **SMALL).fit(profiles[0])
    distances = list(map(cdist, hashes_of(matcher, strangers), matcher.hashes_))
    votes = sum(each == each.min(axis=1, keepdims=True) for each in distances)
    scores = matcher.decision_function(strangers)
    assert np.array_equal(np.floor(scores), votes)
    assert np.array_equal(np.argsort(-(scores % 1)), np.argsort(sum(distances)))
    assert np.array_equal(matcher.claim_scores(strangers), -distances[0])


@pytest.mark.parametrize("by", ["vote", "distance"])
@pytest.mark.parametrize(("n_hashes", "width"), [(3, 1), (300, 0.005)])
def test_bins_votes_only_for_users_who_share_a_hash(profiles, strangers, by, n_hashes, width):
    matcher = Bins(n_hashes, width=width, rounds=9, by=by, random_state=0).fit(profiles[0])
    exact, votes = cdist(strangers, profiles[0]), np.zeros((25, 12))
    for probes, users in zip(hashes_of(matcher, strangers), matcher.hashes_, strict=True):
        for probe, shared in enumerate((probes[:, None] == users).sum(axis=2)):
            merit = np.where(shared, shared if by == "vote" else -exact[probe], -np.inf)
            votes[probe] += (merit == merit.max()) & (shared > 0)
    assert votes.sum(axis=1).min() < 9
    assert np.array_equal(np.floor(matcher.decision_function(strangers)), votes)


@each_matcher
def test_predict_names_the_highest_score_however_close_the_vote(matcher, profiles, strangers):
    fitted, probes = clone(matcher).fit(profiles[0]), np.vstack([strangers, profiles[1]])
    assert np.array_equal(fitted.predict(probes), fitted.decision_function(probes).argmax(axis=1))


def test_nearest_neighbour_is_exact(profiles, strangers):
    for users in profiles[0], ~profiles[0]:  # Mostly zeros, and mostly ones.
        scores = NearestNeighbour().fit(users).decision_function(strangers)
        assert np.array_equal(scores, -cdist(strangers, users))


@each_matcher
def test_users_are_found_by_name_from_dense_or_sparse_rows(matcher, profiles):
    training, testing = profiles
    names = list("lkjihgfedcba")
    from_dense = clone(matcher).fit(training, names)
    from_sparse = clone(matcher).fit(sparse.coo_matrix(training[::-1]), names[::-1])
    assert from_dense.classes_.tolist() == sorted(names)
    assert from_dense.predict(testing).tolist() == names
    scores = from_sparse.decision_function(sparse.csc_array(testing))
    assert np.array_equal(scores, from_dense.decision_function(testing))
    pipeline = make_pipeline(Binarizer(), clone(matcher)).fit(training * 3, names)
    assert is_classifier(pipeline)
    assert pipeline.score(testing * 2, names) == 1


@each_matcher
def test_a_claim_depends_on_its_user_and_probe_alone(matcher, profiles):
    training, testing = profiles
    together = clone(matcher).fit(training).claim_scores(testing)
    assert clone(matcher).fit(training[3:4]).claim_scores(testing[7:8]).item() == together[7, 3]


@each_matcher
def test_one_user_is_authenticated_by_a_threshold(matcher, profiles):
    training, testing = profiles
    alone = clone(matcher).fit(training[:1], ["owner"])
    threshold = -1.5 * alone.claim_scores(testing[:1]).item()
    assert alone.authenticate(testing, "owner", threshold=threshold).tolist() == [1] + [0] * 11
    with pytest.raises(InputError, match="'guest' is not enrolled"):
        alone.authenticate(testing, "guest", threshold=threshold)


@each_matcher
def test_an_empty_profile_never_authenticates(matcher):
    stored_zero = sparse.csr_array(([0.0, 1.0], [0, 1], [0, 1, 2]), shape=(2, 3))
    fitted = clone(matcher).fit(stored_zero)
    assert fitted.claim_scores(stored_zero).tolist() == [[-np.inf, -np.inf], [-np.inf, 0]]
    assert fitted.authenticate(stored_zero, [0, 1], threshold=np.inf).tolist() == [False, True]
    with pytest.raises(InputError, match="row 0 of X is an empty profile"):
        fitted.predict(stored_zero)
    assert stored_zero.nnz == 2


@pytest.mark.parametrize("matcher", [ModeClosestHash(), Bins(by="vote"), Bins(by="distance")])
def test_derived_parameters_keep_the_miss_rate(matcher):
    # The hardest case that the promise covers: every rival is exactly `contrast` times farther.
    users, contrast, trials = 12, 1.3, 150
    rows = np.eye(users) * 5
    far = 5 * 2**0.5
    matcher = clone(matcher).set_params(miss_rate=0.1, contrast=contrast)
    # This probe lies on user 0's axis and a spare one, at far / contrast from user 0.
    along = (far**2 - (far / contrast) ** 2) / 10
    spare = ((far / contrast) ** 2 - (5 - along) ** 2) ** 0.5
    rows, probe = np.pad(rows, [(0, 0), (0, 1)]), [[along] + [0] * (users - 1) + [spare]]
    assert cdist(probe, rows)[0] == pytest.approx([far / contrast] + [far] * (users - 1))
    matcher.fit(rows)
    chosen = {"n_hashes": matcher.n_hashes_, "width": matcher.width_, "rounds": matcher.rounds_}
    fixed = clone(matcher).set_params(miss_rate=None, **chosen)
    found = [fixed.set_params(random_state=n).fit(rows).predict(probe)[0] for n in range(trials)]
    assert np.count_nonzero(found) / trials <= 0.13
    strict = clone(matcher).set_params(miss_rate=1e-6).fit(rows)
    assert strict.n_hashes_ * strict.rounds_ > matcher.n_hashes_ * matcher.rounds_


def test_a_low_contrast_takes_several_rounds(profiles):
    matcher = ModeClosestHash(miss_rate=0.001, contrast=1.03).fit(profiles[0])
    assert matcher.rounds_ == len(matcher.hashes_) > 1
    assert matcher.hashes_[0].shape == (12, matcher.n_hashes_)


@pytest.mark.parametrize(
    ("matcher", "message"),
    [
        (Bins(by="mode"), "by is 'mode'"),
        (Bins(0), "n_hashes is 0"),
        (Bins(10**9), "the limit is"),
        (ModeClosestHash(width=-1), "width is -1"),
        (ModeClosestHash(width=1e-12), "raise the width"),
        (ModeClosestHash(miss_rate=1), "miss_rate is 1"),
        (ModeClosestHash(miss_rate=0.1, contrast=1), "above 1"),
        (ModeClosestHash(miss_rate=0.1, contrast=1.0001), "raise the contrast"),
    ],
)
def test_bad_options_are_refused(matcher, message, profiles):
    with pytest.raises(InputError, match=message):
        matcher.fit(profiles[0])


def test_bad_data_is_refused():
    with pytest.raises(InputError, match="'a' has 2 rows"):
        NearestNeighbour().fit(np.eye(3), ["a", "b", "a"])
    with pytest.raises(InputError, match="one name for each"):
        NearestNeighbour().fit(np.eye(3), ["a"])
    with pytest.raises(InputError, match="not fitted"):
        Bins().claim_scores(np.eye(3))
    with pytest.raises(InputError, match="expecting 3"):
        NearestNeighbour().fit(np.eye(3)).predict(np.eye(4))


def test_section_4_4_reproduces():
    training, testing = random_profiles(random_state=0)
    assert training.shape == (100, 15_625)
    measured = sparsity(training), noise(training, testing), true_noise(training, testing)
    assert measured == pytest.approx((0.3, 0.15, 0.214), abs=0.002)
    # A few rounds are enough here, and the benchmark runs them all.
    for matcher in ModeClosestHash(rounds=1), Bins(rounds=1), Bins(rounds=2, by="vote"):
        matcher.set_params(random_state=0).fit(training)
        claims, is_own = matcher.claim_scores(testing), np.eye(100, dtype=bool)
        assert matcher.score(testing, range(100)) == 1
        assert claims[is_own].min() > claims[~is_own].max()


def test_the_measures_count_places():
    training, testing = sparse.csr_array([[1, 0, 0, 0], [0, 1, 0, 0]]), [[0, 1, 0, 0], [0, 1, 1, 0]]
    assert (sparsity(training), noise(training, testing)) == (6 / 8, 3 / 8)
    assert true_noise(training, testing) == 3 / 2
    with pytest.raises(InputError, match="empty"):
        true_noise([[0]], [[1]])
