"""What can be checked of the compose file and the image without a Docker engine."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tomllib

import httpx
import pytest
import trustme
import yaml

from gridwarp_service.settings import Settings
from tests.deploy.programs import DEPLOY, output_of
from tests.service.process import PATIENCE_SECONDS, Server

pytestmark = pytest.mark.deploy

DOCKERFILE = (DEPLOY.parent / "Dockerfile").read_text()
DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


def is_healthy(server, **settings):
    settings |= {"host": "0.0.0.0", "port": server.http.base_url.port}
    env = {f"GRIDWARP_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, DEPLOY / "healthcheck.py"]
    check = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert "Traceback" not in check.stderr
    return check.returncode == 0


@pytest.mark.parametrize("name", ["gpu", "cpu"])
def test_compose_accepts_the_file_and_it_suits_the_server(name):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    arguments = ["-f", DEPLOY / "compose.yaml", "--profile", name, "config", "--format", "json"]
    (service,) = json.loads(output_of(*compose, *arguments))["services"].values()
    assert f" AS {service['build']['target']}\n" in DOCKERFILE
    published = {(port["host_ip"], port["target"]) for port in service["ports"]}
    assert published == {("127.0.0.1", DEFAULTS["port"]), ("127.0.0.1", DEFAULTS["grpc_port"])}
    assert int(service["stop_grace_period"].removesuffix("s")) >= DEFAULTS["drain_seconds"] + 5
    assert {name.removeprefix("GRIDWARP_").lower() for name in service["environment"]} <= {
        *DEFAULTS
    }
    assert service["environment"]["GRIDWARP_EXIT_ON_RECOVERY_TIMEOUT"] == "true"
    assert service["restart"] == "unless-stopped"


def test_the_sidecars_program_finds_the_servers_socket(server):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    app, path = services["app"], services["cpu"]["environment"]["GRIDWARP_SOCKET"]
    [volume] = set(app["volumes"]) & set(services["cpu"]["volumes"])
    assert volume.partition(":")[2] == path.rpartition("/")[0] in DOCKERFILE
    assert f"USER {app['user']}\n" in DOCKERFILE
    program = app["entrypoint"][-1].replace(f"unix://{path}", server.socket_url)
    env = os.environ | {"GRIDWARP_API_KEY": ""}
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"(360, 640, 3)\n"


def test_the_driver_is_mounted_with_its_hardware_decoder():
    (capabilities,) = re.findall(r"NVIDIA_DRIVER_CAPABILITIES=(\S+)", DOCKERFILE)
    assert set(capabilities.split(",")) == {"compute", "utility", "video"}
    # Docker would put any others in the place of the image's.
    assert "capabilities: [gpu]" in (DEPLOY / "compose.yaml").read_text()


@pytest.mark.parametrize(("argument", "extra"), [("TORCH", "kernels"), ("TORCHCODEC", "server")])
def test_what_is_built_for_one_cuda_comes_from_one_index(argument, extra):
    (install,) = re.findall(r"pip install .*--index-url.*", DOCKERFILE)
    assert f'"${argument}"' in install
    # If the project asked for more, installing it would replace this from pip's own index.
    (requirement,) = re.findall(rf'ARG {argument}="(.+)"', DOCKERFILE)
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    assert requirement in (each.split(";")[0] for each in project["optional-dependencies"][extra])


def test_the_image_exposes_both_ports_and_sets_only_real_settings():
    assert f"EXPOSE {DEFAULTS['port']} {DEFAULTS['grpc_port']}\n" in DOCKERFILE
    names = set(re.findall(r"GRIDWARP_(\w+)=", DOCKERFILE))
    assert names
    assert {name.lower() for name in names} <= DEFAULTS.keys()


def test_the_health_check_passes_a_plain_server(server):
    assert is_healthy(server)


@pytest.mark.parametrize("mutual", [False, True], ids=["tls", "mutual-tls"])
def test_the_health_check_follows_a_guarded_server(tmp_path, mutual):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    settings = {"tls_cert_file": tmp_path / "cert.pem", "tls_key_file": tmp_path / "key.pem"}
    if mutual:
        settings["tls_client_ca_file"] = tmp_path / "ca.pem"
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    certificate.configure_cert(context)
    headers = {"Authorization": "Bearer a-key-for-the-tests"}
    http = httpx.Client(verify=context, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)

    with Server(tmp_path, http=http, api_key="a-key-for-the-tests", **settings) as server:
        server.wait_until_listening()
        if not mutual:
            with server.worker_paused():
                assert is_healthy(server, **settings) == http.get("/readyz").is_success
        server.wait_until_ready()
        assert is_healthy(server, **settings)
    assert not is_healthy(server, **settings)
