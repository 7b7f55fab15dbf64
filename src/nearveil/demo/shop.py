"""The sample advertisers' own site, which has a landing page for each ad."""

from html import escape
from string import Template
from typing import Any

import polars as pl
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from nearveil.demo.pages import SITE

SAMPLE_SHOP = "https://shop.example"
"""The placeholder in the sample ads' links, which the demo replaces with its shop's URL."""

_FILES = SITE.with_name("landing")
_Ad = dict[str, Any]


def shop(catalogue: pl.DataFrame) -> Starlette:
    template = Template((_FILES / "page.html").read_text("utf-8"))
    ads = {_path(ad): ad for ad in catalogue.to_dicts()}

    async def landing(request: Request) -> Response:
        ad = ads[request.url.path]
        others = [own for own in ads.values() if own["advertiser"] == ad["advertiser"]]
        page = template.substitute(
            {name: escape(ad[name]) for name in ("advertiser", "title", "description", "picture")},
            price=_price(ad),
            referrer=escape(request.headers.get("referer", "None was sent")),
            charge=escape(_charge(ad)),
            campaign=escape(ad["campaign"]),
            others="\n".join(_link(other) for other in others if other is not ad),
        )
        return HTMLResponse(page)

    async def style(request: Request) -> Response:
        return FileResponse(_FILES / "shop.css")

    return Starlette(routes=[*(Route(path, landing) for path in ads), Route("/shop.css", style)])


def _path(ad: _Ad) -> str:
    return ad["link"].removeprefix(SAMPLE_SHOP)


def _price(ad: _Ad) -> str:
    usual = escape(ad["price"])
    return f"{escape(ad['sale_price'])} <s>{usual}</s>" if ad["sale_price"] else usual


def _charge(ad: _Ad) -> str:
    return f"{ad['cpc']} for a click" if ad["cpc"] else f"{ad['cpm']} for 1,000 views"


def _link(ad: _Ad) -> str:
    return (
        f'<a href="{escape(_path(ad))}"><img src="{escape(ad["picture"])}" alt="">'
        f"<span>{escape(ad['title'])}<b>{_price(ad)}</b></span></a>"
    )
