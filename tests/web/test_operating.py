"""`nearveil serve` as an operator runs it: new versions, signals, and replicas behind nginx."""

import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import trustme

from nearveil import Client, Index
from nearveil.client.http.transport import HttpTransport

PAGE = Path(__file__).parents[2] / "docs/operating.md"
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def is_listening(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def test_serve_follows_its_file_and_finishes_a_search_on_sigterm(
    launch, tiny_index, tmp_path, relay, eventually
):
    live, first, second = (tmp_path / name for name in ("live.nv", "first.nv", "second.nv"))
    other = Index.build(np.eye(4), ids=["w", "x", "y", "z"])
    tiny_index.save(first)
    other.save(second)
    live.symlink_to(first)
    site = launch(live)

    def after_report(words):
        assert words in site.process.stderr.readline()
        return Client(HttpTransport(site.url, cache=False)).search([0, 1, 0, 0])[0].id

    other.save(first)  # by rename
    assert after_report(f"Switched to version {other.version[:8]}") == "x"
    tiny_index.save(second)
    (tmp_path / "link").symlink_to(second)
    (tmp_path / "link").replace(live)
    assert after_report("Switched") == "b"

    whole = first.read_bytes()
    with second.open("wb", buffering=0) as copy:  # as cp does it, with a stall half way
        copy.write(whole[: len(whole) // 2])
        assert after_report(f"Still serving version {tiny_index.version[:8]}") == "b"
        assert site.metric("nearveil_index_stale") == 1
        copy.write(whole[len(whole) // 2 :])
    assert after_report("Switched") == "x"
    assert site.metric("nearveil_index_stale") == 0
    assert site.metric("nearveil_reloads_total", result="failed") == 1
    site.process.send_signal(signal.SIGHUP)
    assert after_report("still holds") == "x"

    def stop_the_broker(request):
        if is_listening(site.port):
            site.process.terminate()
            eventually(lambda: not is_listening(site.port))

    site.connect()  # a silent connection must not hold the broker up
    client = Client(relay(HttpTransport(site.url), stop_the_broker))
    assert client.search([0, 1, 0, 0])[0].id == "x"
    assert (site.process.wait(20), site.process.stderr.read()) == (0, "")


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_no_search_fails_when_a_replica_is_killed(
    launch, index, vectors, tmp_path, stack, relay, eventually
):
    index.save(tmp_path / "index.nv")
    replicas = [launch(tmp_path / "index.nv", "--trusted-proxy", "127.0.0.1") for _ in range(2)]
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "chain.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    (site,) = re.findall(r"```nginx\n(.*?)```", PAGE.read_text(), re.DOTALL)
    ours = {":8401": f":{replicas[0].port}", ":8402": f":{replicas[1].port}"}
    ours |= {"listen 443": f"listen 127.0.0.1:{port}", "/etc/nearveil": str(tmp_path)}
    for theirs in ours:
        assert theirs in site
    site = re.sub("|".join(ours), lambda found: ours[found[0]], site)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    conf = tmp_path / "nginx.conf"
    conf.write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {folders} {site} }}"
    )
    nginx = stack.enter_context(subprocess.Popen([NGINX, "-p", tmp_path, "-c", conf, "-e", "log"]))
    stack.callback(nginx.terminate)
    eventually(lambda: is_listening(port))

    requests, killed = [], []

    def kill_during_the_third_fetch(request):
        requests.append(request)
        if len(requests) == 6:
            busiest = max(replicas, key=lambda each: each.metric("nearveil_query_seconds_count"))
            killed.append(busiest.process)
            busiest.process.send_signal(signal.SIGSTOP)  # so that it dies holding the request
            threading.Timer(0.2, busiest.process.kill).start()

    transport = HttpTransport(f"https://127.0.0.1:{port}", ca_file=tmp_path / "ca.pem")
    client = Client(relay(transport, kill_during_the_third_fetch))
    assert [client.search(vector)[0].id for vector in vectors[:8]] == list(range(8))
    assert killed[0].poll() == -signal.SIGKILL
