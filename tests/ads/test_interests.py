"""The profile on the device, fed with made-up vectors."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from nearveil.ads import stored
from nearveil.ads.page import Page
from nearveil.ads.profile import DAY, HALF_LIFE, Profile, group
from nearveil.errors import InputError
from nearveil.visits import genres

NOW = 1_700_000_000
TOPICS = dict(zip(["camera", "cooking", "cycling"], np.eye(256), strict=False))


def pages(topic, count, time=NOW, first=0):
    rng = np.random.default_rng([first, *topic.encode()])
    return [
        Page(TOPICS[topic] + rng.normal(size=256) / 20, "other", f"{topic} {first + n}", time, "ab")
        for n in range(count)
    ]


def reader(*lists):
    profile = Profile()
    for some in lists:
        for page in some:
            profile.read(page)
    return profile


def weights(profile):
    return {one.label.split()[0]: one.weight for one in profile.interests()}


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_those_of_scipys_average_linkage(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(6, 16))[rng.integers(6, size=150)] + rng.normal(size=(150, 16))
    rows[100:110] = rows[0]
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    expected = fcluster(linkage(rows, "average", "cosine"), 1 - 0.3, "distance")
    assert {frozenset(one) for one in group(rows, 0.3)} == {
        frozenset(np.flatnonzero(expected == number).tolist()) for number in set(expected)
    }


def test_two_topics_give_two_interests_and_not_their_average():
    first, second = reader(pages("camera", 12), pages("cooking", 8)).interests()
    assert first.vector @ TOPICS["camera"] > 0.9
    assert second.vector @ TOPICS["cooking"] > 0.9
    assert (first.weight, second.weight) == pytest.approx((0.6, 0.4))


def test_topics_stay_apart_under_an_encoder_whose_cosines_are_all_high():
    alike = [
        replace(page, vector=page.vector + 2 * TOPICS["cycling"], baseline=0.7)
        for page in pages("camera", 6) + pages("cooking", 6)
    ]
    assert weights(reader(alike)) == pytest.approx({"camera": 0.5, "cooking": 0.5})


@pytest.mark.parametrize("latest", [NOW, 800_000_000])
def test_weight_halves_with_age_however_old_the_history(latest):
    profile = reader(pages("camera", 5, latest - 2 * HALF_LIFE), pages("cooking", 5, latest))
    assert weights(profile) == pytest.approx({"camera": 0.2, "cooking": 0.8})


def test_a_long_history_is_sampled_fairly_in_any_order_and_only_once():
    old, new = pages("camera", 1_200, NOW - 2 * HALF_LIFE), pages("cooking", 300)
    profile = reader(new, old)
    assert weights(profile) == pytest.approx({"camera": 0.5, "cooking": 0.5}, abs=0.06)
    assert sum(len(one.pages) for one in profile.interests()) == stored.PAGES
    assert reader(old, new, old).to_bytes() == profile.to_bytes()


def test_chores_never_count_and_sensitive_genres_only_if_allowed():
    [page], profile = pages("camera", 1), Profile()
    for genre in (*genres.NO_INTEREST, *genres.SENSITIVE, " Health"):
        assert not profile.read(replace(page, genre=genre))
    assert not profile.read(replace(page, genre="mail"), allow=["mail"])
    assert profile.to_bytes() == Profile().to_bytes()
    assert profile.read(replace(page, genre="health"), allow=["health"])


def test_a_removed_interest_leaves_no_title_and_does_not_come_back():
    profile = reader(pages("camera", 3), pages("cooking", 2))
    early_id = profile.interests()[0].id
    history = pages("camera", 3) + pages("camera", 20, first=3)
    for page in history:
        profile.read(page)
    assert len(profile.remove(early_id).pages) == 23
    assert not any(page.label.encode() in profile.to_bytes() for page in history)

    profile = Profile.from_bytes(profile.to_bytes())
    for page in history + pages("camera", 5, NOW + DAY, first=50) + pages("cycling", 2):
        profile.read(page)
    assert set(weights(profile)) == {"cooking", "cycling"}


def test_a_removal_is_listed_and_can_be_undone_and_neither_step_minds_being_repeated():
    profile = reader(pages("camera", 3), pages("cooking", 2))
    camera = profile.interests()[0]
    assert profile.remove(camera.id, NOW) == camera
    removed = profile.to_bytes()
    assert profile.remove(camera.id, NOW + 1) is None
    assert profile.to_bytes() == removed
    with pytest.raises(InputError, match="no interest"):
        profile.remove("0123abcd")

    profile = Profile.from_bytes(removed)
    [removal] = profile.removals()
    assert removal.as_dict() == {"id": camera.id, "label": "camera", "time": NOW}
    assert not profile.read(pages("camera", 1, first=9)[0])
    assert (profile.restore(camera.id), profile.restore(camera.id)) == (removal, None)
    assert profile.to_bytes() == reader(pages("cooking", 2)).to_bytes()
    assert all(map(profile.read, pages("camera", 3)))


@pytest.mark.parametrize(
    ("title", "label"),
    [
        ("Portrait photography with one lens", "portrait, photography"),
        ("Roggenbrot für Anfänger", "roggenbrot, anfänger"),
        ("Camping on a mountain ridge", "camping, mountain, ridge"),
        ("Dog food review", "dog, food, review"),
    ],
)
def test_a_removal_is_known_by_its_telling_words(title, label):
    profile = reader([replace(pages("camera", 1)[0], label=title)])
    profile.remove(profile.interests()[0].id)
    assert profile.removals()[0].label == label


@pytest.mark.parametrize(("version", "label", "time"), [(1, "", None), (2, "camera", NOW)])
def test_a_frozen_profile_opens_whole(version, label, time):
    """Each file was written by the first code of its format, from this module's pages."""
    data = Path(__file__).with_name("frozen").joinpath(f"profile-{version}.nvp").read_bytes()
    assert data.startswith(b"nearveil profile %d" % version)
    for profile in (
        Profile.from_bytes(data),
        Profile.from_bytes(Profile.from_bytes(data).to_bytes()),
    ):
        assert profile.interests() == reader(pages("cooking", 2)).interests()
        assert (profile.blocked, profile.impressions(NOW)) == ({"acme"}, {"ad": 1})
        [removal] = profile.removals()
        assert (removal.label, removal.time) == (label, time)
        assert not profile.read(pages("camera", 1, first=9)[0])
        profile.restore(removal.id)
        assert profile.read(pages("camera", 1, first=9)[0])


def test_a_new_encoder_starts_the_interests_afresh_and_keeps_the_blocks():
    profile = reader(pages("camera", 3))
    profile.block(" ACME  Ltd")
    profile.read(replace(pages("cooking", 1)[0], encoder="cd"))
    assert (set(weights(profile)), profile.blocked) == ({"cooking"}, {"acme ltd"})


def test_impressions_lapse_after_a_day():
    profile = Profile()
    for ad, time in ("a", NOW), (7, NOW + 10), ("a", NOW + 20):
        profile.saw(ad, time)
    profile = Profile.from_bytes(profile.to_bytes())
    assert profile.impressions(NOW + 20) == {"a": 2, 7: 1}
    assert profile.impressions(NOW + DAY + 15) == {"a": 1}


@pytest.mark.parametrize(
    "change",
    [{"vector": [np.nan]}, {"vector": np.ones(4_097)}, {"time": NOW * 1e3}, {"time": np.nan}],
)
def test_a_page_that_would_spoil_the_profile_is_refused(change):
    with pytest.raises(InputError):
        Profile().read(replace(pages("camera", 1)[0], **change))


def test_damaged_bytes_are_refused_or_give_a_profile_that_works():
    small = [
        replace(one, vector=one.vector[:4]) for one in pages("camera", 3) + pages("cooking", 3)
    ]
    profile = reader(small)
    profile.remove(profile.interests()[0].id)
    profile.saw("ad", NOW)
    data, rng, refused = profile.to_bytes(), np.random.default_rng(0), 0
    for length in range(len(data)):
        with pytest.raises(InputError):
            Profile.from_bytes(data[:length])
    for _ in range(1_000):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            loaded = Profile.from_bytes(damaged)
        except InputError:
            refused += 1
            continue
        loaded.read(small[0])
        assert all(np.isfinite(one.vector).all() for one in loaded.interests(NOW))
        assert Profile.from_bytes(loaded.to_bytes()).to_bytes() == loaded.to_bytes()
    assert 0 < refused < 1_000


def test_the_devices_half_needs_only_numpy_and_msgspec():
    code = (
        "import sys; before = set(sys.modules); import nearveil.ads.choose;"
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    packages = {name for name in loaded.stdout.split() if not name.startswith(("_", "cython"))}
    assert packages - {"typing_extensions"} == {"nearveil", "numpy", "msgspec"}
