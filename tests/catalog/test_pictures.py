"""Pictures from feeds. Every request goes to a server of the test's own, on loopback."""

import base64
import gzip
import hashlib
import io
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import trustme
from click.testing import CliRunner
from PIL import Image

from nearveil import Broker, Client, Index, InputError, limits
from nearveil.catalog import read_catalog
from nearveil.catalog.pictures import download
from nearveil.catalog.pictures.addresses import first_address
from nearveil.catalog.pictures.attaching import Pictures
from nearveil.catalog.pictures.choice import PictureError
from nearveil.catalog.pictures.gathering import gather
from nearveil.catalog.pictures.shrinking import shrink
from nearveil.cli import main
from nearveil.core.work import silent

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def plain(colour):
    return saved(Image.new("RGB", (300, 200), colour))


def opened(uri):
    kind, text = uri.split(",")
    assert kind == "data:image/webp;base64"
    return Image.open(io.BytesIO(base64.b64decode(text)))


def colour_of(uri):
    """The colour of its first pixel, with each channel rounded to off or on."""
    return tuple(255 * (level > 127) for level in opened(uri).getpixel((0, 0))) if uri else None


class Host(BaseHTTPRequestHandler):
    """Answers a path with its bytes, its status, or whatever its function writes."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        page = self.server.pages.get(self.path, 404)
        self.server.headers = self.headers
        with suppress(OSError):
            if callable(page):
                page(self)
            elif isinstance(page, int):
                self.answer(page)
            elif self.headers["If-None-Match"] == (tag := f'"{hashlib.md5(page).hexdigest()}"'):
                self.answer(304)
            else:
                self.answer(200, page, ETag=tag)

    def answer(self, status, body=b"", **headers):
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def hosting(tls=None):
    with Server(("127.0.0.1", 0), Host) as server:
        server.pages, server.statuses = {"/red.png": plain(RED), "/blue.png": plain(BLUE)}, []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(download, "getproxies", dict)
    with hosting() as server:
        yield server


def resolve(monkeypatch, name, *answers):
    """Give a name each of these addresses in turn, and then no more."""
    real, left = socket.getaddrinfo, list(answers)
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **more: real(left.pop(0) if host == name else host, *rest, **more),
    )


def got(address, *places, folder=None):
    """The picture's colour, or else why there is none."""
    found, failures = gather([address], folder, places, silent)
    return colour_of(found[address]) if found else str(failures[address])


def test_a_feed_gets_pictures_and_daily_updates_keep_them_right(host, tmp_path, monkeypatch):
    def run(line, **paths):
        rows = [f"{key},Mug {key},{host.url}/{path}.png\n" for key, path in paths.items()]
        Path("feed.csv").write_text("id,title,image_link\n" + "".join(rows))
        host.statuses.clear()
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        colours = [colour_of(one.get("picture")) for one in Index.open("ads.nv").records()]
        return " ".join(result.output.split()), colours

    monkeypatch.chdir(tmp_path)
    feed, sync = {"a": "red", "b": "blue", "c": "lost"}, "update ads.nv --sync feed.csv"
    said, colours = run("build feed.csv --out ads.nv", **feed)
    assert ("add --pictures" in said, colours, host.statuses) == (True, [None] * 3, [])
    said, colours = run(f"{sync} --pictures", **feed)
    assert "3 at a private address, which needs --pictures-from private" in said
    assert host.statuses == []

    said, colours = run(f"{sync} --pictures-from private", **feed)
    assert (
        "2 of the 3 items got a picture. 1 failed: 1 not found on its host (as for id 'c')" in said
    )
    assert colours == [RED, BLUE, None]
    version = Index.open("ads.nv").version
    run(sync, **feed)
    assert (sorted(host.statuses), Index.open("ads.nv").version) == ([304, 304, 404], version)
    host.pages["/red.png"] = plain(WHITE)
    assert run(sync, **feed)[1] == [WHITE, BLUE, None]

    host.pages = dict.fromkeys(["/red.png", "/blue.png", "/new.png"], 503)
    said, colours = run(sync, **feed)
    assert ("2 kept an earlier copy" in said, colours) == (True, [WHITE, BLUE, None])
    monkeypatch.setenv("NEARVEIL_CACHE", "feed.csv")  # which can hold no cache
    assert run(sync, **feed | {"b": "new"})[1] == [WHITE, None, None]

    host.pages = {"/blue.png": plain(BLUE)}
    assert run("update ads.nv --patch feed.csv", a="lost", b="blue")[1] == [None, BLUE, None]
    said, colours = run(f"{sync} --no-pictures", **feed)
    assert ("add --pictures" in said, colours) == (False, [None] * 3)


def test_a_picture_is_published_beside_listed_fields_and_is_never_searched():
    noise = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
    uri = f"data:image/png;base64,{base64.b64encode(saved(Image.fromarray(noise))).decode()}"
    links = [f"https://shop.example/{number:080}" for number in range(140)]
    feed = [
        {"id": "a", "label": "Mug", "image": uri},
        {"id": "full", "label": "Tent", "image": uri, "links": links},
    ]
    index = Index.build(feed, pictures=True, fields=["label", "image", "links"])
    without = Index.build(feed, fields=["label"])
    assert not index.record("a").get("image")
    assert len(index.record("a")["picture"]) < limits.PICTURE_BYTES * 1.4
    assert (index.record("full")["picture"], index.record("full")["links"]) == (None, links)
    first, second = (Client(Broker(one)).search("data image webp") for one in (index, without))
    assert [hit.score for hit in first] == pytest.approx([hit.score for hit in second], abs=0.01)
    assert index.report.text_columns == without.report.text_columns == ("label",)
    with pytest.raises(InputError, match="leaves pictures out"):
        without.updated(feed, pictures=True)


@pytest.mark.parametrize(
    ("id_column", "colours"), [(None, [RED]), ("Variant SKU", [BLUE, RED])], ids=str
)
def test_a_shopify_product_or_variant_takes_its_own_picture(tmp_path, id_column, colours):
    (tmp_path / "red.png").write_bytes(plain(RED))
    (tmp_path / "blue.png").write_bytes(plain(BLUE))
    (feed := tmp_path / "products.csv").write_text(
        "Handle,Title,Variant SKU,Variant Price,Image Src,Variant Image\n"
        "mug,Mug,M-1,9,red.png,blue.png\nmug,,M-2,9,,\nmug,,,,blue.png,\n"
    )
    catalog = Pictures((), False, silent).attached(read_catalog(feed, id_column=id_column), feed)
    assert [*map(colour_of, catalog.records["picture"])] == colours


@pytest.mark.parametrize(
    ("cell", "address"),
    [
        ("https://a.test/1.jpg, https://a.test/2.jpg", "https://a.test/1.jpg"),
        ("https://a.test/w_9,h_9/1?v=2,https://a.test/2", "https://a.test/w_9,h_9/1?v=2"),
        (r"https://a.test/red\, large.png | b.png", "https://a.test/red, large.png"),
        (" my mug.JPG;two.jpg", "my mug.JPG"),
        (r'["https:\/\/a.test\/1", "2.jpg"]', "https://a.test/1"),
        ([{"id": 7, "src": "//a.test/1"}], "//a.test/1"),
        ("nginx:latest", None),
        (7, None),
    ],
)
def test_the_first_address_of_a_cell(cell, address):
    assert first_address(cell) == address


def test_a_photograph_is_turned_upright_and_loses_its_metadata():
    picture, exif = Image.new("RGB", (800, 400), RED), Image.Exif()
    picture.paste(BLUE, (0, 200, 800, 400))
    exif[0x0112], exif[0x013B] = 6, "A photographer"  # a quarter turn clockwise
    uri = shrink(saved(picture, "JPEG", exif=exif, icc_profile=b"profile", xmp=b"<place/>"))
    assert (opened(uri).size, colour_of(uri)) == ((96, 192), BLUE)
    assert not {"exif", "icc_profile", "xmp"} & opened(uri).info.keys()


def test_every_kind_of_colour_and_the_first_frame_come_out_as_they_look():
    def square(mode, colour):
        return Image.new(mode, (9, 9), colour)

    frames = {"save_all": True, "append_images": [square("RGB", RED)]}
    for content, colour in [
        (saved(square("RGBA", (0, 0, 0, 0))), WHITE),
        (saved(square("P", 0), "GIF", transparency=0), WHITE),
        (saved(square("CMYK", (0, 255, 255, 0)), "JPEG"), RED),
        (saved(square("I;16", 9_000)), (0, 0, 0)),
        *((saved(square("RGB", BLUE), kind, **frames), BLUE) for kind in ("GIF", "WEBP", "AVIF")),
    ]:
        assert colour_of(shrink(content)) == colour


def test_other_formats_and_costly_files_are_not_decoded():
    small = Image.new("RGB", (64, 64))
    for content, reason in [
        *((saved(small, kind), "not a whole") for kind in ("TIFF", "EPS", "BMP")),
        (plain(RED)[:200], "not a whole"),
        (saved(Image.new("1", (8_001, 8_000))), "million pixels"),
        (saved(small, "JPEG") + b"\xff\xda" * 100, "too many scans"),
    ]:
        with pytest.raises(PictureError, match=reason):
            shrink(content)


def test_only_addresses_on_the_open_internet_are_public():
    private = """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1
        192.0.0.8 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1
        ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1
        64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1"""
    assert not [*filter(download.is_public, private.split())]
    assert all(
        map(download.is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"])
    )


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_no_spelling_of_a_private_address_is_reached(host, name):
    assert "private address" in got(f"http://{name}:{host.server_port}/red.png")
    assert host.statuses == []


def test_the_address_that_was_checked_is_the_one_used_and_each_redirect_is_checked(
    host, monkeypatch
):
    """The host passes for public under its IPv4 address, and for private under another spelling."""
    monkeypatch.setattr(download, "is_public", lambda address: address == "127.0.0.1")
    resolve(monkeypatch, "cdn.test", "127.0.0.1")
    assert got(f"http://cdn.test:{host.server_port}/red.png") == RED
    assert host.headers["Host"] == f"cdn.test:{host.server_port}"
    for place, outcome in [
        ("blue.png", BLUE),
        (f"http://[::ffff:127.0.0.1]:{host.server_port}/red.png", "at a private address"),
        (Path(__file__).as_uri(), "not a URL of HTTP"),
        ("/moved", "over 5 redirects"),
    ]:
        host.pages["/moved"] = lambda reply, place=place: reply.answer(302, Location=place)
        assert got(f"{host.url}/moved")[: len(outcome)] == outcome


def test_a_private_picture_in_the_cache_serves_no_run_that_may_not_fetch_it(host):
    assert got(f"{host.url}/red.png", "private") == RED
    assert "private address" in got(f"{host.url}/red.png")


def test_a_certificate_must_be_trusted_and_for_the_urls_own_name(tmp_path, monkeypatch, host):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("cdn.test").configure_cert(tls)
    resolve(monkeypatch, "cdn.test", "127.0.0.1", "127.0.0.1")
    with hosting(tls) as secure:
        named = f"//cdn.test:{secure.server_port}/red.png"
        assert "certificate" in got(named, "private")
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert got(named, "private") == RED
        assert "certificate" in got(f"{secure.url}/red.png", "private")


def test_a_proxy_is_used_only_by_leave(host, monkeypatch):
    monkeypatch.setattr(download, "getproxies", lambda: {"http": host.url})
    monkeypatch.setattr(download, "proxy_bypass", lambda name: False)
    resolve(monkeypatch, "cdn.test")
    host.pages["http://cdn.test/red.png"] = plain(RED)
    assert "needs --pictures-from proxy" in got("http://cdn.test/red.png")
    assert host.statuses == []
    assert got("http://cdn.test/red.png", "proxy") == RED


@pytest.mark.parametrize("start", [b"X-Slow: ", b"Connection: close\r\n\r\n"], ids=["head", "body"])
def test_a_host_that_drips_for_ever_is_cut_off(host, monkeypatch, start):
    def drip(reply):
        reply.wfile.write(b"HTTP/1.1 200 OK\r\n" + start)
        while not threading.Event().wait(0.02):
            reply.wfile.write(b"x")

    monkeypatch.setattr(limits, "PICTURE_SECONDS", 0.2)
    host.pages["/slow"] = drip
    assert "slower than" in got(f"{host.url}/slow", "private")


def test_a_file_past_the_limit_is_refused_however_it_is_sent(host, monkeypatch, tmp_path):
    def endless(reply):
        reply.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while True:
            reply.wfile.write(bytes(1 << 16))

    monkeypatch.setattr(limits, "PICTURE_FILE_BYTES", 1 << 20)
    (tmp_path / "large.png").write_bytes(large := plain(RED) + bytes(1 << 20))
    host.pages["/endless"] = endless
    host.pages["/packed"] = lambda reply: reply.answer(
        200, gzip.compress(large), Content_Encoding="gzip"
    )
    for address in f"{host.url}/endless", f"{host.url}/packed", "large.png":
        assert got(address, "private", folder=tmp_path) == "over 1 MB"


def test_a_host_that_never_answers_is_given_up(host, monkeypatch):
    def hang_up(reply):
        reply.close_connection = True

    monkeypatch.setattr(download, "_RETRY", download._RETRY.new(backoff_factor=0))
    host.pages = {f"/{number}": hang_up for number in range(200)}
    _, failures = gather([host.url + path for path in host.pages], None, ("private",), silent)
    assert sum("kept failing" in str(failure) for failure in failures.values()) > 100


def test_paths_stay_inside_the_feeds_folder(tmp_path):
    (folder := tmp_path / "feed").mkdir()
    (outside := tmp_path / "secret.png").write_bytes(plain(RED))
    (folder / "my mug.png").write_bytes(plain(BLUE))
    (folder / "link.png").symlink_to(outside)
    assert got("my mug.png", folder=folder) == got("my%20mug.png", folder=folder) == BLUE
    for address in "../secret.png", "%2e%2e/secret.png", "link.png", str(outside), outside.as_uri():
        assert "outside the feed's folder" in got(address, folder=folder)
        assert got(address, "any-folder", folder=folder) == RED
    assert "outside the feed's folder" in got(str(folder / "my mug.png"))
    assert got("lost.png", folder=folder) == "no such file"
    assert "not a URL of HTTP" in got("ftp://127.0.0.1/red.png", "any-folder", folder=folder)
