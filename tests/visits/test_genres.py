import pickle
import subprocess
import sys
import tomllib
from collections import Counter

import polars as pl
import pytest

from nearveil.errors import InputError
from nearveil.visits.genres import DEFAULT_GENRES, Genres, genre_set, site_of
from nearveil.visits.genres.names import SITES_FILE, WORDS_FILE


def genres_of(hosts, genres=None, **columns):
    return (genres or Genres()).of(pl.DataFrame({"host": hosts, **columns})).to_list()


def test_the_data_files_give_each_entry_one_of_the_26_genres():
    assert len(set(Genres().names)) == 26
    sites, words = (tomllib.loads(file.read_text("utf-8")) for file in (SITES_FILE, WORDS_FILE))
    for section in [*sites.values(), words["words"], words["ut1"]]:
        assert set(section) <= {*DEFAULT_GENRES, "none"}
        assert max(Counter(" ".join(section.values()).split()).values()) == 1
    assert set(words["words"]) == set(sites["sites"]) == set(DEFAULT_GENRES) - {"other"}
    assert len(" ".join(sites["sites"].values()).split()) > 2_500


@pytest.mark.parametrize(
    ("host", "genre"),
    [
        ("www.google.co.uk", "search"),
        ("mail.google.com", "mail"),
        ("accounts.google.com", "login"),
        ("sports.yahoo.com", "sports"),
        ("webmail.example.edu", "mail"),
        ("physics.example.ac.uk", "education"),
        ("www.gov.uk", "government"),
        ("d111.cloudfront.net", "infrastructure"),
        ("www.nhs.uk", "health"),
        ("login.grindr.com", "sexuality"),
        ("www.biblegateway.com", "religion"),
        ("labour.org.uk", "politics"),
        ("www.stepchange.org", "debt"),
        ("bestpaydayloans.example", "debt"),
        ("stmarysparish.example", "religion"),
        ("/products/shoes", "shopping"),
        ("recipes.tumblr.com", "food"),
        ("qzxv.blogspot.fr", "social"),
        ("amazon.github.io", "technology"),
        *((host, "other") for host in ("essex.example", "qzxv.example", "10.1.2.3", "::1", "/")),
        *((host, "other") for host in ("", None, "a..b", "xn--.example")),
    ],
)
def test_a_host_gets_its_genre_from_its_name(host, genre):
    assert genres_of(pl.Series([host], dtype=pl.String)) == [genre]


def test_sites_follow_private_suffixes_and_addresses_stay_whole():
    hosts = ["x.a.github.io", "b.github.io", "www.example.co.uk", "10.1.2.3", "2001:db8::1", "/a.b"]
    assert list(map(site_of, hosts)) == ["a.github.io", hosts[1], "example.co.uk", *hosts[3:]]


def test_titles_decide_an_unknown_host_once_and_empty_words_decide_nothing():
    genres = Genres()
    hosts = ["a.github.io", "a.github.io", "b.github.io", "qzxv.example", "cnn.com"]
    titles = ["Home", "Asthma inhalers and doses", "Vegetable soup recipe", "Welcome", "Recipes"]
    assert genres_of(hosts, genres, title=titles) == ["health", "health", "food", "other", "news"]
    assert genres_of(["b.github.io"], genres, title=["Poker and roulette"]) == ["food"]
    assert genres.of_texts(["Help with rent arrears and loans", ""]) == ["debt", "other"]


def test_a_login_page_is_login_unless_its_site_is_sensitive():
    hosts = ["github.com", "github.com", "github.com", "webmd.com"]
    paths = ["/login", "/loginator", None, "/login"]
    assert genres_of(hosts, path=paths) == ["login", "technology", "technology", "health"]


def test_the_first_rule_that_covers_a_visit_wins():
    rules = {
        "https://www.Example.com/Jobs/": "Work",
        "*navy*": "navy",
        "example.com": "food",
        "example.com/late": "games",
        "/*.pdf": "papers",
        "10.1.*": "intranet",
        "[::1]:80": "intranet",
        "bücher.example": "education",
    }
    genres = Genres(rules=rules, builtin=False)
    visits = [
        ("a.example.com", "/jobs/1", "work"),
        ("example.com", "/jobsworth", "food"),
        ("example.com", "/late", "food"),
        ("notexample.com", "/jobs", "other"),
        ("navy.example.com", None, "navy"),
        ("b.example", "/a/b.PDF", "papers"),
        ("10.1.2.3", "/", "intranet"),
        ("192.10.1.5", "/", "other"),
        ("::1", "/", "intranet"),
        ("xn--bcher-kva.example", "/", "education"),
    ]
    hosts, paths, expected = zip(*visits, strict=True)
    assert genres_of(hosts, genres, path=paths) == list(expected)
    assert genres.names[26:] == ("intranet", "navy", "papers")
    assert genres.unused_rules == ["example.com/late=games"]


@pytest.mark.parametrize("kind", ["rules", "tables"])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeffDomain;Category\r\n\r\n A.Example ;NAVY\r\n;\r\nb.example;Food\r\n",
        "Our sites,\n,\nhost,genre\nhttps://a.example/,navy\n*.b.example,food\n",
        "genre\tnote\tsite\nnavy\tours\ta.example:8080\nfood\t\tb.example.\n",
        '{"url": "a.example", "label": "navy"}\n{"url": "b.example", "label": "food"}\n',
    ],
)
def test_a_table_as_people_save_it_equals_a_clean_one(tmp_path, kind, text):
    (tmp_path / "saved").write_bytes(text.encode())
    clean = pl.DataFrame({"host": ["a.example", "b.example"], "genre": ["navy", "food"]})
    saved = Genres(**{kind: tmp_path / "saved"})
    assert genres_of(["x.a.example", "b.example"], saved) == ["navy", "food"]
    assert saved.fingerprint == Genres(**{kind: clean}).fingerprint


@pytest.mark.parametrize("kind", ["rules", "tables"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"host,genre\n", "no rows"),
        (b"a.example,navy\nb.example,food\n", "first row should name the columns"),
        (b"host genre\na.example navy\n", "first row should name the columns"),
        (b"host,genre\na.example,navy\nb.example,\n", "line 3 has no genre"),
        (b"host,genre\n,navy\n", "line 2 has no"),
        (b'host,genre\n"a.example, b.example",navy\n', "line 2.* is not"),
        (b"host,genre\n" + b"".join(b"h%d,g%d\n" % (n, n) for n in range(999)), "limit is 1,000"),
    ],
    ids=range(8),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, kind, data, cause):
    (tmp_path / "bad.csv").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        Genres(**{kind: tmp_path / "bad.csv"})


def test_the_longest_domain_wins_and_an_address_has_no_parents():
    rows = {"cnn.com": "a", "www.cnn.com": "b", "www.bbc.com": "c", "2.3": "d", "::1": "e"}
    genres = Genres(tables=pl.DataFrame({"domain": list(rows), "genre": list(rows.values())}))
    hosts = ["x.cnn.com", "www.cnn.com", "bbc.com", "10.1.2.3", "::1", "zillow.com"]
    assert genres_of(hosts, genres) == ["a", "b", "c", "other", "e", "home"]
    assert genres_of(["cnn.com"], genres, path=["/login"]) == ["a"]


def test_a_ut1_folder_gives_topics_and_not_threats(tmp_path):
    with pytest.raises(InputError, match="no list of domains by topic"):
        Genres(tables=tmp_path)
    lists = {
        "adult": "a.example\r\n\r\n# note\r\nB.example\r\n",
        "astrology": "b.example",
        "phishing": "cnn.com\n",
        "games": "",
    }
    for name, text in lists.items():
        (tmp_path / "blacklists" / name).mkdir(parents=True)
        (tmp_path / "blacklists" / name / "domains").write_bytes(text.encode())
    genres = Genres(tables=tmp_path)
    assert genres.names[26:] == ("astrology",)
    hosts = ["www.a.example", "b.example", "cnn.com"]
    assert genres_of(hosts, genres) == ["sexuality", "astrology", "news"]


def test_categories_count_only_when_asked_for_and_give_way_to_rules():
    hosts = ["cnn.com"] * 5 + ["ruled.example"]
    labels = ["Search Engines/Portals", "GAMES", "Tier 1", "none", None, "games"]
    genres = Genres(use_categories=True, extra=["tier 1"], rules={"ruled.example": "work"})
    expected = ["search", "games", "tier 1", "news", "news", "work"]
    assert genres_of(hosts, genres, category=labels) == expected
    assert genres.categories["none"] is None
    assert genres_of(hosts[:5], category=labels[:5]) == ["news"] * 5


def test_the_fingerprint_follows_whatever_changes_a_genre(tmp_path, monkeypatch):
    used = Genres()
    genres_of(["cnn.com"], used)
    assert used.fingerprint == Genres().fingerprint
    choices = [{"use_categories": True}, {"builtin": False}, {"extra": "navy"}]
    for genre in "food", "news":
        choices += [{"rules": {"a.example": genre}}, {"rules": {"a.example/b": genre}}]
        choices += [{"tables": pl.DataFrame({"host": ["a.example"], "genre": [genre]})}]
    prints = [used.fingerprint, *(Genres(**choice).fingerprint for choice in choices)]
    (tmp_path / "changed").write_text("com\n")
    for name in "SUFFIX_FILE", "SITES_FILE", "WORDS_FILE":
        monkeypatch.setattr(genre_set, name, tmp_path / "changed")
        prints.append(Genres().fingerprint)
    assert len(set(prints)) == len(prints)


def test_a_used_genre_set_works_in_another_process():
    genres = Genres()
    genres_of(["cnn.com", "espn.com"], genres)
    script = (
        "import pickle, sys, polars as pl; hosts = ['imdb.com', 'espn.com', 'cnn.com']; "
        "print(*pickle.load(sys.stdin.buffer).of(pl.DataFrame({'host': hosts})))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(genres))
    assert output.split() == [b"entertainment", b"sports", b"news"]
