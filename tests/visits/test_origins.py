import pytest

from nearveil import read_visits

LOGS = {
    "table": "user,time,host,client_ip,user_agent\nann,2024-01-01 10:00,a.org,10.0.0.7,curl/8\n",
    "combined": '10.0.0.7 - ann [01/Jan/2024:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl/8"\n',
    "w3c": "#Fields: date time c-ip cs-host cs(User-Agent)\n"
    "2024-01-01 10:00:00 10.0.0.7 a.org curl/8\n",
    "zeek": '{"ts": 1704103200.5, "id.orig_h": "10.0.0.7", "host": "a.org", '
    '"user_agent": "curl/8"}\n',
}


@pytest.mark.parametrize("kind", LOGS)
def test_the_client_and_its_agent_are_read_on_request(kind, tmp_path):
    (path := tmp_path / "access.log").write_text(LOGS[kind])
    assert read_visits(path, columns=["client", "agent"]).table.rows() == [("10.0.0.7", "curl/8")]
    assert "agent" not in read_visits(path).table


def test_a_log_without_them_gives_nulls(tmp_path):
    (path := tmp_path / "log.csv").write_text("user,time,host\nann,2024-01-01 10:00,a.org\n")
    assert read_visits(path, columns=["user", "client", "agent"]).table.rows() == [
        ("ann", None, None)
    ]
