"""The sample publisher's pages."""

import tomllib
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template

from nearveil import limits
from nearveil.tags import page_tag
from nearveil.text import load_encoder

SITE = Path(__file__).with_name("site")

_FRONT = """
<img src="/art/travel.svg" alt="">
<span class="section">A demonstration of nearveil</span>
<h1>Ads that fit, chosen in private</h1>
<p class="summary">Pick an article from the contents, then another on something else.</p>
<p>Each page that you read joins a profile in this browser. The browser searches a broker's ads
with that profile under encryption, so the broker learns neither your interests nor the ads that it
has sent you.</p>
<p>Ads that you see or click are still billed. Encrypted reports of them wait at this site's relay,
which sends them in shuffled batches to the ad network's ledger.
The panel at the foot of the page shows what each party
knows.</p>
<p>Ask any ad why it was chosen, remove an interest, or erase the profile. Then try the article on
migraine: health is a sensitive genre, so it adds no interest.</p>
"""


@dataclass(frozen=True)
class Article:
    path: str
    section: str
    title: str
    summary: str
    text: str

    @property
    def picture(self) -> str:
        return f'<img src="/art/{self.section.lower()}.svg" alt="">'

    def main(self) -> str:
        paragraphs = "".join(f"<p>{escape(part)}</p>" for part in self.text.split("\n\n"))
        return (
            f'{self.picture}<span class="section">{escape(self.section)}</span>'
            f"<h1>{escape(self.title)}</h1>"
            f'<p class="summary">{escape(self.summary)}</p>{paragraphs}'
        )

    def link(self, current: str) -> str:
        mark = ' aria-current="page"' if current == self.path else ""
        return f'<a href="{self.path}"{mark}>{self.picture}{escape(self.title)}</a>'


def site_pages(broker_url: str, relay_url: str | None = None) -> dict[str, str]:
    """Return the HTML of each page, by path. With no relay, the site's ads are not counted."""
    template = Template((SITE / "page.html").read_text("utf-8"))
    listed = tomllib.loads((SITE / "articles.toml").read_text("utf-8"))
    articles = [Article(f"/{name}", **fields) for name, fields in listed.items()]

    encoder = load_encoder(None)
    parties = {
        "broker": escape(broker_url),
        "relay": f' relay="{escape(relay_url)}"' if relay_url else "",
        "usual_batch": limits.USUAL_BATCH,
    }

    def page(path: str, title: str, tag: str, main: str) -> str:
        contents = "\n".join(article.link(path) for article in articles)
        return template.substitute(
            parties, title=escape(title), tag=tag, main=main, contents=contents
        )

    pages = {"/": page("/", "Front page", "", _FRONT)}
    for article in articles:
        tag = page_tag(article.title, article.summary, encoder=encoder)
        pages[article.path] = page(article.path, article.title, tag, article.main())
    return pages
