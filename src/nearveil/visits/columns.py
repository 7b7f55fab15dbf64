"""Which column of a table or a log holds the user, the time, the address and the rest."""

from collections.abc import Mapping, Sequence

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.packed import ForeignFileError
from nearveil.visits.options import LogOptions

Names = Mapping[str, Sequence[str]]
"""For each role, the names that a column may have, best first."""

_TABLE_NAMES = {
    "user": "user user_id user_name uid userid account account_id account_name login cs-username "
    "person person_id participant participant_id panelist panelist_id visitor visitor_id member "
    "member_id employee employee_id customer customer_id subject subject_id student student_id "
    "src_user source_user user_email email anon_id",
    "client": "client client_ip client_address client_id c-ip src_ip source_ip remote_addr "
    "ip ip_address device_id machine_id",
    "time": "timestamp datetime visit_time visited_at visit_timestamp event_time event_timestamp "
    "time_usec time ts time_of_day timestamp_utc datetime_utc time_utc utc_time utc local_time "
    "timestamp_ms time_ms epoch unix_time accessed_at access_time request_time start_time used_at "
    "created_at when visited last_visit_time",
    "date": "date visit_date event_date access_date day last_visit_date",
    "url": "url uri page_url full_url request_url visited_url cs-uri navigated_to_url link href "
    "web_address address page",
    "host": "host hostname domain domain_name site site_name website server_name cs-host fqdn "
    "dest_host destination_host",
    "path": "path url_path uri_path page_path request_path",
    "agent": "user_agent http_user_agent user_agent.original cs(User-Agent)",
    "title": "title page_title",
    "category": "category categories genre url_category site_category cs-categories",
    "transition": "transition page_transition transition_type",
    "status": "status status_code sc-status http_status",
}
TABLE_NAMES: Names = {role: names.split() for role, names in _TABLE_NAMES.items()}
TAKEOUT_TIME = "time_usec"
_FLAGGED = ("user", "time", "date", "url", "host", "title", "category")


def expected_names(options: LogOptions) -> list[str]:
    """The names that mark a table's header."""
    return [*_flags(options).values(), *(name for names in TABLE_NAMES.values() for name in names)]


def choose_columns(
    source: str, columns: Sequence[str], options: LogOptions, names: Names = TABLE_NAMES
) -> dict[str, str]:
    """The column for each role that has one. A flag outranks a name."""
    table = Table(pl.DataFrame(schema=dict.fromkeys(columns, pl.String)), source)
    found = {role: column for role in names if (column := table.find(names[role]))}
    if TAKEOUT_TIME in columns:  # Takeout's client_id is a device of the one person.
        found.pop("client", None)
    try:
        flagged = {role: table.require(name) for role, name in _flags(options).items()}
    except InputError as error:
        raise ForeignFileError(str(error)) from None
    if flagged.keys() & {"url", "host"} == {"host"}:
        found["path"] = found.get("path") or found.get("url", "")
        found.pop("url", None)
    roles = {role: c for role, c in found.items() if c and c not in flagged.values()} | flagged
    if "time" not in roles and "date" in roles:
        roles["time"] = roles.pop("date")
    missing = {
        "times (--time-column or time_column=)": "time" not in roles,
        "URLs or hosts (--url-column or url_column=, --host-column or host_column=)": (
            not roles.keys() & {"url", "host", "path"}
        ),
    }
    if len(columns) < 2 and not roles:  # Its first line, which may be a secret, is no header.
        raise ForeignFileError(
            f"{source} is no history or log that nearveil knows; give a browser's history, "
            "a proxy's or server's log, or a table of times and URLs"
        )
    if any(missing.values()):
        wanted = " or of ".join(what for what, absent in missing.items() if absent)
        verdict = "is no history or log that nearveil knows, and " if not roles else ""
        raise ForeignFileError(
            f"{source} {verdict}has no column of {wanted}; name one of {table.listing()}, "
            "or put column names on the first line"
        )
    return roles


def _flags(options: LogOptions) -> dict[str, str]:
    return {role: name for role in _FLAGGED if (name := getattr(options, f"{role}_column"))}
