"""Lists the names that logs give their columns. Letter case and punctuation are ignored.

A role is what a column is used for, such as the user, the time or the URL.
"""

import re
from collections.abc import Mapping, Sequence

from nearveil.tables import name_key

Names = Mapping[str, Sequence[str]]
"""For each role, the names that a column may have, best first."""

TAKEOUT_TIME = "time_usec"
SYSLOG_TIME = "syslog_time"

_NAMES = {
    "user": "user user_id user_name login cs-username person person_id participant participant_id "
    "panelist panelist_id employee employee_id student student_id src_user source_user "
    "src_user_name source_user_name suser usr usr_name remote_user auth_user user_profile "
    "user_email email email_address user_principal_name upn sam_account_name logon_name",
    # These may identify a whole company or a single connection, and not a person.
    "account": "uid account account_name account_id visitor visitor_id member member_id customer "
    "customer_id subject subject_id anon_id identity",
    "client": "client client_ip client_address client_id c-ip internal_ip source_internal_ip "
    "src_ip source_ip source_address src_addr id.orig_h remote_addr remote_ip cltip src "
    "ip ip_address device_id machine_id",
    "time": "timestamp datetime visit_time visited_at visit_timestamp event_time event_timestamp "
    "time_usec time ts time_of_day timestamp_utc datetime_utc time_utc utc_time utc local_time "
    "timestamp_ms time_ms epoch unix_time accessed_at access_time request_time start_time used_at "
    "created_at when visited last_visit_time time_generated generate_time dev_time rt",
    "date": "date visit_date event_date access_date day last_visit_date",
    "zone": "tz timezone tz_name tz_offset timezone_offset utc_offset gmt_offset",
    "url": "url uri page_url full_url url_full url_original request_url visited_url cs-uri "
    "navigated_to_url title_url request_uri",
    # These may hold something else, so their cells decide.
    "link": "link href web_address address page request",
    "host": "host hostname domain domain_name site site_name website server_name cs-host fqdn "
    "dest_host destination_host destination_hostname dst_host dhost dst_name http_host "
    "request_host url_domain sni",
    "query": "query qname query_name question_name rrname qh",
    "query_type": "qtype_name qtype query_type query_type_name question_type rrtype qt",
    "path": "path url_path uri_path page_path request_path cs-uri-stem cs-uri-path",
    "agent": "user_agent http_user_agent user_agent.original cs(User-Agent)",
    "title": "title page_title",
    "category": "category categories genre url_category site_category cs-categories catdesc",
    "transition": "transition page_transition transition_type visit_type",
    "status": "status_code status sc-status http_status http_status_code respcode",
    "event": "event_type",
    "count": "visit_count visits_count",
}
TABLE_NAMES: Names = {role: names.split() for role, names in _NAMES.items()}

_RANKS = {
    name_key(name): (role, rank)
    for role, names in TABLE_NAMES.items()
    for rank, name in enumerate(names)
}
_MOST_PARTS = 4
"""No name above has more words than this, so earlier parts of a dotted name cannot match."""
_BYSTANDERS = "host|agent|observer|server|log|file|process|device|geo|os|alert|refer+er|user_?agent"
_FAR_END = "dest|destination|dst|target|response|answers?"
_NEAR_END = "source|src|client|user"
_OTHERS_FIELDS = {
    **dict.fromkeys(("user", "account", "client"), _FAR_END),
    **dict.fromkeys(("url", "link", "host", "query", "path", "title"), _NEAR_END),
    "category": "event",
}
"""For each role, the objects whose fields must not fill it: `dest.user` is not the visitor."""


def named_columns(columns: Sequence[str]) -> dict[str, list[str]]:
    """Return the columns whose names suit each role, best first. `event.url` counts as `url`."""
    found = []
    for column in columns:
        parts = column.split(".")
        for depth in range(max(0, len(parts) - _MOST_PARTS), len(parts)):
            role, rank = _RANKS.get(name_key(".".join(parts[depth:])), ("", 0))
            if role:
                others = f"{_BYSTANDERS}|{_OTHERS_FIELDS.get(role, _BYSTANDERS)}"
                if not any(re.fullmatch(others, part.lower()) for part in parts[:depth]):
                    found.append((rank, depth, role, column))
                break
    named: dict[str, list[str]] = {role: [] for role in TABLE_NAMES}
    for *_, role, column in sorted(found, key=lambda entry: entry[:2]):
        named[role].append(column)
    return named


def names_visits(columns: Sequence[str]) -> bool:
    """Return whether the names alone show a column of times and one of URLs or hosts."""
    named = named_columns(columns)
    return bool((named["time"] or named["date"]) and (named["url"] or named["host"]))
