"""A two-node Ray cluster that can reach nothing but itself.

Ray listens on every interface and looks for cloud metadata services, so it is started only in a
network namespace whose one interface is loopback.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.deploy.isolation import is_isolated
from tests.deploy.programs import DEPLOY
from tests.service.process import PATIENCE_SECONDS, wait_for

URL = "http://127.0.0.1:8000"  # The namespace is ours alone, so the config's own port is free.


@contextlib.contextmanager
def two_nodes(**resources):
    """Each node claims a GPU that it need not have: Ray only counts them."""
    assert is_isolated(), "start Ray through run_isolated"
    import ray
    from ray.cluster_utils import Cluster

    # As docs/operations.md advises where all requests enter at one node.
    os.environ["RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING"] = "0"
    node = {"num_cpus": 4, "num_gpus": 1, "object_store_memory": 2**30} | resources
    cluster = Cluster()
    try:
        cluster.add_node(**node, node_ip_address="127.0.0.1", include_dashboard=False)
        cluster.add_node(**node, node_ip_address="127.0.0.1")
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def shipped_config(**settings):
    """The config that ships, on the CPU."""
    config = yaml.safe_load((DEPLOY / "ray/serve.yaml").read_text())
    config["applications"][0]["args"] |= {"device": "cpu", **settings}
    return config


def deploy(cluster, config):
    """Do as an operator would, and return once the application is running."""
    from ray import serve

    def is_running():
        application = serve.status().applications["gridwarp"]
        assert application.status != "DEPLOY_FAILED", application
        return application.status == "RUNNING"

    cli = Path(sys.executable).with_name("serve")
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config, file)
        command = [cli, "run", "--non-blocking", "--address", cluster.address, file.name]
        subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
    wait_for(is_running)
