"""Runs builds, brokers and enrolments on a Ray cluster. No other package imports Ray.

Ray reads its settings from the environment as it is imported, so they are made here. Any that the
user has set stay as they are.
"""

import importlib.util
import os

from nearveil.errors import InputError

_SETTINGS = {
    # Contact nothing but the cluster. Without the second, Ray connects to a public DNS address to
    # learn its own, which a process that only joins a node has no use for.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would copy the working folder, logs and all, to every node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Give up in seconds where something other than Ray answers, and not in minutes.
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_py_gcs_connect_timeout_s": "3",
    "RAY_gcs_server_request_timeout_seconds": "10",
    # Leave the signals to the program.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}

if importlib.util.find_spec("ray") is None:
    raise InputError("work on a cluster needs Ray, which is not installed; install nearveil[ray]")
for _name, _value in _SETTINGS.items():
    os.environ.setdefault(_name, _value)
