"""The Helm chart, rendered and held against Kubernetes' schemas and the server's own settings."""

import json
import re

import pytest
import yaml

import gridwarp
from gridwarp_service.settings import Settings
from tests.deploy.load import Caller
from tests.deploy.programs import DEPLOY, output_of

pytestmark = pytest.mark.deploy

CHART = DEPLOY / "helm/gridwarp"
IMAGE = "--set=image.repository=registry.example/gridwarp"
OLDEST_KUBERNETES = "1.28"

EVERYTHING = {
    "apiKeys": {"secretName": "keys"},
    "tls": {"secretName": "certificate"},
    "autoscaling": {"enabled": True},
    "serviceMonitor": {"enabled": True, "tlsConfig": {"serverName": "gridwarp"}},
    "settings": {"max_pixels": 256_000_000, "max_body_bytes": "64MiB", "drain_seconds": 90},
    "extraEnv": [{"name": "GRIDWARP_LOG_LEVEL", "value": "warning"}],
    "imagePullSecrets": [{"name": "registry"}],
    "runtimeClassName": "nvidia",
    "service": {"type": "LoadBalancer", "httpPort": 443, "annotations": {"a": "b"}},
    "cacheVolume": {"persistentVolumeClaim": {"claimName": "kernels"}},
    "podLabels": {"team": "vision"},
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}
CPU = {"gpu": {"enabled": False}, "settings": {"threads": 3}}
each_variant = pytest.mark.parametrize("values", [{}, EVERYTHING, CPU], ids=["plain", "all", "cpu"])


def render(values, release="gridwarp"):
    """The release's objects, as a list for each kind."""
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    kinds = {}
    for item in yaml.safe_load_all(output_of("helm", "template", release, CHART, IMAGE, *flags)):
        kinds.setdefault(item["kind"], []).append(item)
    return kinds


def pod_of(kinds):
    pod = kinds["Deployment"][0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container


def settings_of(container, monkeypatch):
    """What the server would make of the container's variables."""
    for variable in container["env"]:
        assert variable["name"].removeprefix("GRIDWARP_").lower() in Settings.model_fields
        monkeypatch.setenv(variable["name"], variable.get("value", "4"))
    return Settings.load()


def selects(selector, labelled):
    return selector.items() <= labelled["metadata"]["labels"].items()


def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in output_of("helm", "lint", "--strict", CHART, IMAGE)


@each_variant
def test_every_object_fits_the_oldest_and_the_newest_schemas(values):
    from kubernetes_validate.utils import latest_version, validate

    kinds = render(values)
    kinds.pop("ServiceMonitor", None)  # A custom resource: Kubernetes has no schema for it.
    assert kinds.keys() >= {"Deployment", "Service", "PodDisruptionBudget"}
    for items in kinds.values():
        for item in items:
            for version in (OLDEST_KUBERNETES, latest_version()):
                assert version.startswith(validate(item, version, strict=True))


def test_the_schemas_would_catch_a_misspelt_field():
    import kubernetes_validate

    (deployment,) = render({"securityContext": {"readOnlyRootFileSystem": True}})["Deployment"]
    with pytest.raises(kubernetes_validate.ValidationError, match="readOnlyRootFileSystem"):
        kubernetes_validate.validate(deployment, OLDEST_KUBERNETES, strict=True)


@each_variant
def test_the_server_listens_where_the_pod_says_and_has_time_to_drain(values, monkeypatch):
    pod, container = pod_of(render(values))
    settings = settings_of(container, monkeypatch)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert (settings.host, ports) == (
        "0.0.0.0",
        {"http": settings.port, "grpc": settings.grpc_port},
    )
    _, delay = container["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] >= int(delay) + settings.drain_seconds + 5


@each_variant
def test_a_pod_requests_its_memory_limit_and_budgets_well_under_it(values, monkeypatch):
    """Kubernetes kills all of a container's processes together when it passes the limit."""
    _, container = pod_of(render(values))
    limit = container["resources"]["limits"]["memory"]
    assert container["resources"]["requests"]["memory"] == limit
    nbytes = int(limit.removesuffix("Gi")) * 2**30
    monkeypatch.setattr("gridwarp_service.settings.usable_memory", lambda: nbytes)
    settings = settings_of(container, monkeypatch)
    kept = settings.max_field_store_bytes + settings.max_map_cache_bytes
    assert nbytes - settings.memory_bytes - kept >= 7 * 2**30


def test_settings_and_secrets_reach_the_server(monkeypatch):
    pod, container = pod_of(render(EVERYTHING))
    settings = settings_of(container, monkeypatch)
    assert (settings.max_pixels, settings.max_body_bytes) == (256_000_000, 64 * 2**20)
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert mounted[str(settings.api_key_file.parent)]["secret"] == {
        "secretName": "keys",
        "items": [{"key": "api-keys", "path": settings.api_key_file.name}],
    }
    for file in (settings.tls_cert_file, settings.tls_key_file):
        assert mounted[str(file.parent)]["secret"] == {"secretName": "certificate"}


@pytest.mark.parametrize(("values", "gpus", "device"), [({}, 1, "cuda"), (CPU, None, "cpu")])
def test_a_pod_has_one_gpu_or_none(values, gpus, device, monkeypatch):
    _, container = pod_of(render(values))
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert settings_of(container, monkeypatch).device == device


@pytest.mark.parametrize(
    ("values", "backend"),
    [
        ({}, "triton"),
        (CPU, "auto"),
        ({"settings": {"backend": "auto"}}, "auto"),
        ({"settings": {"device": "cpu"}}, "auto"),
        ({"extraEnv": [{"name": "GRIDWARP_BACKEND", "value": "reference"}]}, "reference"),
        ({"extraEnv": [{"name": "GRIDWARP_DEVICE", "value": "cpu"}]}, "auto"),
    ],
)
def test_a_gpu_pod_insists_on_triton_unless_told_otherwise(values, backend, monkeypatch):
    monkeypatch.delenv("GRIDWARP_BACKEND", raising=False)
    _, container = pod_of(render(values))
    names = [variable["name"] for variable in container["env"]]
    assert len(names) == len(set(names))  # Server-side apply refuses a repeated name.
    assert settings_of(container, monkeypatch).backend == backend


@pytest.mark.parametrize(("values", "scheme"), [({}, "HTTP"), (EVERYTHING, "HTTPS")])
def test_probes_follow_tls(values, scheme):
    _, container = pod_of(render(values))
    for probe, path in {
        "startup": "/readyz",
        "readiness": "/readyz",
        "liveness": "/healthz",
    }.items():
        assert container[f"{probe}Probe"]["httpGet"] == {
            "path": path,
            "port": "http",
            "scheme": scheme,
        }


@each_variant
def test_pods_meet_the_restricted_standard(values):
    pod, container = pod_of(render(values))
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    sources = {key for volume in pod["volumes"] for key in volume} - {"name"}
    assert sources <= {"emptyDir", "secret", "persistentVolumeClaim"}


def test_selectors_find_the_pods_and_prometheus_scrapes_each_once():
    kinds = render(EVERYTHING)
    pod = kinds["Deployment"][0]["spec"]["template"]
    assert all(selects(service["spec"]["selector"], pod) for service in kinds["Service"])
    assert selects(kinds["PodDisruptionBudget"][0]["spec"]["selector"]["matchLabels"], pod)
    monitor = kinds["ServiceMonitor"][0]["spec"]
    (scraped,) = (s for s in kinds["Service"] if selects(monitor["selector"]["matchLabels"], s))
    (endpoint,) = monitor["endpoints"]
    assert endpoint["port"] in {port["name"] for port in scraped["spec"]["ports"]}
    assert endpoint["scheme"] == "https"


def test_grpc_has_a_headless_service_whose_name_fits_however_long_the_release():
    names = {
        service["spec"].get("clusterIP"): service["metadata"]["name"]
        for service in render({}, release="x" * 53)["Service"]
    }
    assert names["None"] == f"{names[None]}-grpc"
    assert len(names["None"]) <= 63


def test_the_autoscaler_reads_what_the_adapter_makes_of_the_servers_metrics(server):
    kinds = render({"autoscaling": {"enabled": True}})
    assert "replicas" not in kinds["Deployment"][0]["spec"]
    metric = kinds["HorizontalPodAutoscaler"][0]["spec"]["metrics"][0]["pods"]
    assert metric["target"]["averageValue"] == "50m"
    adapter = yaml.safe_load((DEPLOY / "helm/prometheus-adapter.yaml").read_text())
    (rule,) = adapter["rules"]["custom"]
    assert rule["name"]["as"] == metric["metric"]["name"]

    with gridwarp.Client(server.url) as client:
        Caller(client, 1, stored=False).call()
    exported = server.http.get("/metrics").text
    series = re.findall(r'(gridwarp_\w+)\{(stage="\w+")?', rule["metricsQuery"])
    assert len(series) == 3
    for name, label in series:
        assert re.search(rf"^{name}\b.*{label}", exported, re.MULTILINE)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"autoscaling": {"enable": True}}, "enable"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "minReplicas is above"),
        ({"settings": {"port": 9000}}, "settings.port"),
        ({"settings": {"api_key": "in-plain-sight"}}, "settings.api_key"),
        ({"tls": {"secretName": "t"}, "serviceMonitor": {"enabled": True}}, "tlsConfig"),
    ],
)
def test_values_that_cannot_work_are_refused(values, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        render(values)


def test_the_image_must_be_named():
    with pytest.raises(RuntimeError, match=r"Set image\.repository"):
        output_of("helm", "template", "gridwarp", CHART)
