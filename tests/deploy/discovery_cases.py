"""gRPC as the chart balances it. test_balancing.py runs this where /etc/hosts can be replaced."""

import subprocess

from tests.deploy.isolation import is_isolated
from tests.deploy.load import count, under_load
from tests.service.process import Server


def test_a_busy_client_finds_a_new_pod_and_outlives_an_old_one(tmp_path):
    assert is_isolated(), "run this through run_isolated"
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.2 pods.test\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)

    def pod(address):
        (tmp_path / address).mkdir()
        return Server(tmp_path / address, host=address, grpc_port=50051, grpc_connection_seconds=2)

    with pod("127.0.0.2") as old, pod("127.0.0.3") as new:
        old.wait_until_ready()
        new.wait_until_ready()
        with under_load("grpc://pods.test", threads_each=2) as load:
            load.wait_for_calls(10)
            hosts.write_text("127.0.0.2 pods.test\n127.0.0.3 pods.test\n")
            load.wait_for(lambda: count(new, op="warp", code="ok") >= 20)
            so_far = count(old, op="warp", code="ok")
            load.wait_for(lambda: count(old, op="warp", code="ok") >= so_far + 20)
            old.process.terminate()
            assert old.wait_for_exit() == 0
            load.wait_for_calls(20)
