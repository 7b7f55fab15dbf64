"""The tag that a publisher puts in each page."""

from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from nearveil.ads.page import read_tag
from nearveil.ads.profile import Profile
from nearveil.cli import main
from nearveil.tags import page_tag, tag_of, with_tag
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
    assert tag_of(PAGE, encoder=encoder) == expected
    assert with_tag(PAGE, encoder=encoder) == PAGE.replace("</TITLE>", f"</TITLE>{expected}")
    login = PAGE.replace("</main>", '<input type="password"></main>')
    assert as_read(tag_of(login, encoder=encoder)).genre == "login"


def test_writing_renews_a_tag_and_changes_nothing_else(tmp_path):
    (page := tmp_path / "a.html").write_bytes(PAGE.encode())
    assert run(page, "--write", "--genre", "news").exit_code == 0
    assert run(page, "--write").exit_code == 0
    tag = run(page).stdout.strip()
    assert as_read(tag).genre == "food"
    assert page.read_bytes().decode() == PAGE.replace("</TITLE>", f"</TITLE>{tag}")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"<p>No title", [], "b.html: the page has no title"),
        (b"<title>Caf\xe9</title>", [], "b.html is not in UTF-8"),
        (b"<title>Pills</title>", ["--genre", "helth"], "no genre 'helth'"),
        (b"<title>Bread</title>", ["--title", "Bread"], "either"),
    ],
)
def test_one_bad_page_leaves_all_as_they_were(tmp_path, content, options, message):
    (tmp_path / "a.html").write_bytes(PAGE.encode())
    (tmp_path / "b.html").write_bytes(content)
    result = run(tmp_path / "a.html", tmp_path / "b.html", "--write", *options)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert (tmp_path / "a.html").read_bytes() == PAGE.encode()
