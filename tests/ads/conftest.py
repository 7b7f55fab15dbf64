from datetime import UTC, datetime
from importlib.resources import files

import polars as pl
import pytest

from nearveil import Index


@pytest.fixture(scope="package")
def now():
    return datetime(2027, 3, 15, 12, tzinfo=UTC).timestamp()


@pytest.fixture(scope="package")
def offers():
    """The demo's 48 products, each sold by three advertisers on different terms."""
    products = pl.read_csv(files("nearveil.demo").joinpath("ads.csv").read_bytes())
    sellers = pl.DataFrame(
        {
            "Advertiser": ["Acme Ltd", "Bazaar", "Corner Shop"],
            "Max CPC": ["0,10 EUR", "0,90 EUR", None],
            "country": ["DE", "FR", "DE"],
            "Start date": [None, None, "15.03.2027"],
            "End date": [None, None, "15.03.2027"],
        }
    )
    offers = products.select("title", "description", "category", product="id").join(
        sellers, how="cross"
    )
    return offers.with_columns(id=pl.format("{}-{}", "product", pl.col("Advertiser").str.head(1)))


@pytest.fixture(scope="package")
def ad_index(offers):
    return Index.build(offers, filters=["country", "category"], distinct="product")


@pytest.fixture(scope="package")
def history():
    titles = [
        *("Best mirrorless cameras", "Which camera lens for portraits", "Camera tripods tested"),
        *("Baking sourdough bread", "Crusty bread in a Dutch oven", "Living with diabetes"),
    ]
    urls = [f"https://blog.example/{number}" for number in range(len(titles))]
    return pl.DataFrame({"url": urls, "title": titles}).with_columns(
        time=pl.lit("2021-06-01 09:00")
    )
