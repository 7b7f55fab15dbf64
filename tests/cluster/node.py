"""One Ray node that touches nothing but loopback, and lives until its standard input closes.

    python node.py FOLDER [HEAD_ADDRESS]

`ray start` cannot do this. Even with the dashboard and usage statistics off, it runs the
dashboard's process, which asks cloud metadata addresses where it is and tells Ray's makers that
reporting is off. So we use the class behind that command, and leave the process out.
"""

import os
import sys

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system: or Ray finds its address by connecting to public DNS.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    # A lost node is noticed in a few seconds, and not in half a minute.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}

from ray._private.node import Node
from ray._private.parameter import RayParams


class NodeWithoutDashboard(Node):
    def start_api_server(self, **options):
        pass


assert hasattr(Node, "start_api_server"), "check again how this Ray starts its dashboard"
folder, head = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None
settings = RayParams(
    gcs_address=head,
    node_ip_address="127.0.0.1",  # Ray's servers then listen on loopback alone
    temp_dir=folder,
    num_cpus=1,
    num_gpus=0,
    resources={"TPU": 0},  # on finding one, Ray would ask a metadata address about it
    object_store_memory=400 << 20,
    include_dashboard=False,
    include_log_monitor=False,
    no_monitor=True,
    min_worker_port=0,
    max_worker_port=0,
)
node = NodeWithoutDashboard(settings, head=head is None, shutdown_at_exit=True, spawn_reaper=True)
print(node.gcs_address, flush=True)
sys.stdin.read()
