"""From real titles and addresses to interests."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from nearveil.advertising import Profile, make_page, read_history
from nearveil.errors import EncoderMismatchError, InputError
from nearveil.text import load_encoder

CAMERAS = ["Best mirrorless cameras", "Which camera lens for portraits", "Camera tripods tested"]
COOKING = ["Easy pasta recipes", "Recipes for a Dutch oven", "Stir-fry recipes in a wok"]


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


@pytest.fixture
def read(encoder):
    def interests(rows, times=None, **options):
        history = pl.DataFrame(rows, schema=["url", "title"], orient="row")
        start = datetime(2019, 5, 1)
        times = times or [start + timedelta(minutes=n) for n in range(len(rows))]
        profile = Profile()
        history = history.with_columns(time=pl.Series(times), title=pl.col("title").cast(str))
        read_history(profile, history, encoder=encoder, timezone="UTC", **options)
        return [set(one.pages) for one in profile.interests()]

    return interests


def at(host, titles):
    return [(f"https://{host}/{number}", title) for number, title in enumerate(titles)]


def test_a_sites_name_does_not_join_its_topics(read):
    titles = [f"{title} | The Weekend Hobby Magazine" for title in CAMERAS + COOKING]
    assert read(at("twcm.example", titles)) == [set(titles[3:]), set(titles[:3])]


LEFT_OUT = [
    ("https://mail.google.com/mail/u/0", "Your tent has shipped"),
    ("https://owa.example/a", "Your tent has shipped - kim@corp.example - Corp"),
    ("https://www.google.com/search?q=tents", "tents"),
    ("https://shop.example/search?q=tents", "Tents"),
    ("https://shop.example/login", "Tent shop"),
    ("https://shop.example/x", "Sign in to the tent shop"),
    ("https://www.webmd.com/a", "Ten things to know"),
    ("https://en.wikipedia.org/wiki/Sertraline", "Sertraline - Wikipedia"),
    ("https://blog.example/diabetes/part-two", "Part two"),
    ("https://blog.example/a", "Chocolate cake for diabetics"),
    ("https://blog.example/b", "Coming out as gay at forty"),
    ("https://blog.example/c", "Sunday's sermon"),
    ("https://blog.example/d", "Who to vote for in May"),
    ("https://blog.example/e", "Can't pay my bills this month"),
    ("https://blog.example/f", "Dépression : que faire ?"),
    ("https://blog.example/living-with-depression", None),
]


def test_chores_and_sensitive_pages_add_nothing_by_site_title_or_path(read):
    assert read(LEFT_OUT + at("blog.example", CAMERAS + COOKING)) == [set(COOKING), set(CAMERAS)]


@pytest.mark.parametrize(("url", "title"), [row for row in LEFT_OUT if row[1]])
def test_one_page_is_judged_as_in_a_history(encoder, url, title):
    assert not Profile().read(make_page(title, url=url, encoder=encoder))


def test_a_bland_page_of_a_mostly_sensitive_site_is_left_out(read):
    titles = ["Cancer symptoms", "Chemotherapy explained", "Finding a doctor", "What happens next"]
    assert read(at("qz.example", titles)) == []


def test_a_person_may_allow_one_sensitive_genre(read):
    rows = at("blog.example", ["Living with asthma", "Sunday's sermon"])
    assert read(rows, allow=["health"]) == [{"Living with asthma"}]
    with pytest.raises(InputError, match="not a sensitive genre"):
        read(rows, allow=["mail"])


def test_without_titles_the_words_of_the_address_count(read):
    urls = [
        "https://a.example/2019/best-mirrorless-cameras.html?session=secret",
        "https://a.example/static/camera-shop-logo.png",
        "https://sourdough.example/",
    ]
    assert read([(url, None) for url in urls]) == [{"sourdough"}, {"best mirrorless cameras"}]


def test_reloading_a_page_does_not_make_it_an_interest(read):
    rows = at("a.example", CAMERAS) + [
        ("https://b.example/", f"({n}) Team board") for n in range(50)
    ]
    assert read(rows) == [set(CAMERAS), {"Team board"}]


def test_one_visit_in_the_future_does_not_outweigh_the_rest(read):
    times = [datetime(2019, 5, 1)] * 3 + [datetime(2190, 1, 1)]
    assert read(at("a.example", [*CAMERAS, COOKING[0]]), times)[0] == set(CAMERAS)


def test_choosing_from_a_folder_takes_one_file_and_a_new_name_joins_them(encoder, tmp_path):
    for name, title in ("u1", CAMERAS[0]), ("u2", COOKING[0]):
        (tmp_path / f"{name}.csv").write_text(
            f"time,url,title\n2019-05-01,{name}.example,{title}\n"
        )
    for user, expected in ("u1", {CAMERAS[0]}), ("both", {CAMERAS[0], COOKING[0]}):
        profile = Profile()
        read_history(profile, tmp_path, encoder=encoder, user=user)
        assert {one.label for one in profile.interests()} == expected


def test_a_profile_is_one_persons_and_one_encoders(encoder):
    log = pl.DataFrame({"user": ["u1", "u2"], "title": [CAMERAS[0], COOKING[0]]}).with_columns(
        url=pl.lit("https://a.example/"), time=datetime(2019, 5, 1)
    )
    profile = Profile()
    with pytest.raises(InputError, match=r"2 users \('u1', 'u2'\).*--user"):
        read_history(profile, log, encoder=encoder)
    with pytest.raises(InputError, match="no user 'u3'"):
        read_history(profile, log, encoder=encoder, user="u3")
    read_history(profile, log, encoder=encoder, user="u2")
    assert [one.label for one in profile.interests()] == [COOKING[0]]
    with pytest.raises(EncoderMismatchError):
        read_history(profile, log, encoder="wordllama", user="u2")


def test_allowing_one_sensitive_genre_lets_in_no_other(encoder, tmp_path):
    (history := tmp_path / "history.csv").write_text(
        "time,url,title\n2019-05-01,a.example,Christian counselling for depression\n"
        "2019-05-01,b.example,Living with migraine\n2019-05-01,c.example,Just a moment...\n"
    )
    read_history(profile := Profile(), history, encoder=encoder, allow=["health"])
    assert [one.label for one in profile.interests()] == ["Living with migraine"]
