"""The tag that a publisher puts in each page."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from nearveil.ads.page import read_tag
from nearveil.ads.profile import Profile
from nearveil.cli import main
from nearveil.tags import page_tag, with_tag
from nearveil.text import load_encoder

PAGE = """\ufeff<!doctype html>\r
<html><head><TITLE>Caf\xe9 bread &amp; butter | Daily Post</TITLE>\r
<script>var title = "<title>no</title> migraine doctor";</script></head>\r
<body><header><h1>Daily Post</h1></header><nav><p>Health<p>Politics<p>Religion</nav>
<main><header><h1>Caf\xe9 <i>bread</i> &amp; butter</h1></header><svg><title>A loaf</title></svg>
<p>Baking sourdough<p>in the oven.</main><footer>Debt advice</footer></body></html>"""


@pytest.fixture(scope="module")
def encoder():
    return load_encoder(None)


def run(*arguments):
    return CliRunner().invoke(main, ["tag", *map(str, arguments)], catch_exceptions=False)


def as_read(tag):
    """The page that a browser would make of a tag."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append(attributes)
    parser.feed(tag)
    [attributes] = found
    return read_tag({name.removeprefix("data-"): value for name, value in attributes}, 0)


def test_a_tag_carries_the_title_genre_and_vector(encoder):
    title = 'Baking "bread" & \N{BAGUETTE BREAD} ><script>alert(1)</script>'
    tag = run("--title", title, "--text", "A sourdough recipe").stdout
    page, [vector] = as_read(tag), encoder.encode([f"{title} A sourdough recipe"])
    assert tag.isascii()
    assert (page.label, page.genre, page.encoder) == (title, "food", encoder.fingerprint)
    assert page.vector @ vector / np.linalg.norm(page.vector) > 0.999


@pytest.mark.parametrize(
    ("title", "options"),
    [
        ("What helped me", {"text": "One day. " * 30 + "Cancer, doctors and medicine. " * 30}),
        ("Cancer and me", {"text": "Baking sourdough bread in the oven. " * 30}),
        ("Baking bread", {"genre": " Health"}),
        ("Sign in", {}),
        ("Baking bread", {"url": "https://news.example/search?q=bread"}),
    ],
)
def test_sensitive_pages_and_chores_add_no_interest(encoder, title, options):
    assert Profile().read(as_read(page_tag("Baking bread", encoder=encoder)))
    assert not Profile().read(as_read(page_tag(title, encoder=encoder, **options)))


def test_a_page_is_tagged_by_its_content_and_not_its_furniture(encoder):
    expected = page_tag("Caf\xe9 bread & butter", "Baking sourdough in the oven.", encoder=encoder)
    assert with_tag(PAGE, encoder=encoder) == PAGE.replace("</TITLE>", f"</TITLE>{expected}")
    login = PAGE.replace("</main>", '<input type="password"></main>')
    assert 'data-genre="login"' in with_tag(login, encoder=encoder)


def with_old_tag(attributes):
    return PAGE.replace("</head>", f'<meta name="nearveil-page" {attributes}></head>')


def tag_in(path):
    [tag] = re.findall(rb'<meta name="nearveil-page"[^>]*>', path.read_bytes())
    return as_read(tag.decode())


def test_writing_renews_a_tag_and_changes_nothing_else(tmp_path):
    (page := tmp_path / "a.html").write_bytes(with_tag(PAGE).replace("Baking", "Kneading").encode())
    assert run(page, "--write").exit_code == 0
    tag = run(page).stdout.strip()
    expected = PAGE.replace("</TITLE>", f"</TITLE>{tag}").replace("Baking", "Kneading")
    assert page.read_bytes().decode() == expected


def test_a_genre_set_by_hand_outlasts_later_runs_and_a_genre_for_the_folder(tmp_path):
    (page := tmp_path / "a.html").write_bytes(PAGE.encode())
    run(page, "--write", "--genre", "health")
    assert "a.html: its genre was set to health" in run(tmp_path, "--write").stderr
    run(tmp_path, "--write", "--genre", "news")
    assert tag_in(page).genre == "health"
    (old := tmp_path / "old.html").write_bytes(with_old_tag('data-genre="health"').encode())
    run(tmp_path, "--write", "--genre", "auto")
    assert (tag_in(page).genre, tag_in(old).genre) == ("health", "food")
    run(page, "--write", "--genre", "auto")
    assert tag_in(page).genre == "food"


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ('data-genre="health"', "health"),  # as release 0.1 wrote it
        ('data-genre="news"', "food"),
        ('data-genre="health" data-guess="health"', "food"),
        ('data-genre="debt" data-guess="food"', "debt"),  # edited in the file
        ('data-genre="news" data-guess=""', "news"),
    ],
)
def test_only_a_guess_is_judged_again(encoder, old, expected):
    twice = with_tag(with_tag(with_old_tag(old), encoder=encoder), encoder=encoder)
    assert twice.count("nearveil-page") == 1
    assert f'data-genre="{expected}"' in twice


def test_odd_files_do_not_stop_a_folder_and_keep_their_bytes(tmp_path):
    title = "<title>Caf\xe9 bread</title>"
    tagged = {
        "latin.html": (f'{title}<meta charset="iso-8859-1">@<p>Cr\xe8me', "latin-1"),
        "old.HTM": (f"{title}@<p>Flour", "utf-8"),
        "office.html": (f"<![mso]>{title}@<p>Flour", "utf-8"),
        "wide.html": (f"\ufeff{title}@<p>Flour", "utf-16-be"),
        "heading.html": ("<!doctype html>\n@<main><h1>Caf\xe9 bread</h1></main>", "utf-8"),
    }
    untouched = {"untitled.html": b"<p>No title", "undeclared.html": title.encode("latin-1")}
    for name, (html, codec) in tagged.items():
        (tmp_path / name).write_bytes(html.replace("@", "").encode(codec))
    for name, html in untouched.items():
        (tmp_path / name).write_bytes(html)
    result = run(tmp_path, "--write")
    assert (result.exit_code, "Tagged 5 pages" in result.stderr) == (0, True)
    assert re.search("undeclared.html: .*<meta charset>.*\n.*untitled.html: .*title", result.stderr)
    assert {name: (tmp_path / name).read_bytes() for name in untouched} == untouched
    for name, (html, codec) in tagged.items():
        written = (tmp_path / name).read_bytes().decode(codec)
        [tag] = re.findall('<meta name="nearveil-page"[^>]*>', written)
        assert (written, as_read(tag).label) == (html.replace("@", tag), "Caf\xe9 bread")


def test_a_page_that_loses_its_title_loses_its_interest_but_not_its_protection(tmp_path):
    bread, diary = tmp_path / "bread.html", tmp_path / "diary.html"
    for page, genre in (bread, "auto"), (diary, "health"):
        page.write_text("<title>Baking bread</title><p>Flour")
        run(page, "--write", "--genre", genre)
        page.write_text(page.read_text().replace("<title>Baking bread</title>", ""))
    run(tmp_path)
    assert tag_in(bread).label == "Baking bread"
    assert "bread.html: its old tag was removed" in run(tmp_path, "--write").stderr
    assert (bread.read_text(), tag_in(diary).genre) == ("<p>Flour", "health")


def test_a_foreign_page_counts_only_once_its_publisher_gives_its_genre(tmp_path):
    (bread := tmp_path / "brot.html").write_text("<title>Sauerteigbrot selber backen</title>")
    (poison := tmp_path / "gift.html").write_text('<html lang="de-AT"><title>Gift</title>')
    notes = run(tmp_path, "--write").stderr
    assert "brot.html: its language cannot be judged" in notes
    assert re.search("left out 2 pages.*--encoder.*--genre", notes)
    assert not any(Profile().read(tag_in(page)) for page in (bread, poison))
    run(bread, "--write", "--genre", "food")
    assert Profile().read(tag_in(bread))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--genre", "helth"], "no genre 'helth'"), (["--title", "A"], "either")],
)
def test_a_wrong_option_leaves_the_pages_as_they_were(tmp_path, options, message):
    (page := tmp_path / "a.html").write_bytes(PAGE.encode())
    result = run(page, "--write", *options)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert page.read_bytes() == PAGE.encode()
