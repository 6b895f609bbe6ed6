"""Installs the chart on a real API server, and runs the real binary as its pods say."""

import json
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml
from cluster import (
    CHART,
    Cluster,
    Json,
    Namespace,
    Refused,
    helm,
    helm_environment,
    running_cluster,
)
from mock_hub import running_hub
from node import Pod, scheduled
from processes import BINARY, ROOT, free_port, running

# As the release's name, it is also that of its objects.
NAME = "spanwatch"
CONTEXT = "--context=It opened in 1931."


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for kind in "ServiceMonitor", "PrometheusRule":
            path = "apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            cluster.request("POST", path, operator_definition(kind))
        yield cluster


@pytest.fixture
def namespace(cluster: Cluster) -> Namespace:
    return cluster.restricted_namespace()


def operator_definition(kind: str) -> Json:
    """The Prometheus Operator's CRD from TEST_OPERATOR_CRDS, or else one that takes any spec."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    if folder := os.environ.get("TEST_OPERATOR_CRDS"):
        # The safe loader cannot read the bare `=` in these files.
        text = (Path(folder) / f"{group}_{plural}.yaml").read_text().replace("- =\n", "- '='\n")
        return yaml.safe_load(text)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def free_listeners() -> Json:
    return {key: f"0.0.0.0:{free_port()}" for key in ("listen", "http_listen")}


def tiny_values(**settings: object) -> Json:
    models = [{"name": "judge", "source": "/models/modernbert"}]
    return {
        "settings": {**free_listeners(), "models": models, **settings},
        "extraVolumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "tiny-models"}}],
        "extraVolumeMounts": [{"name": "models", "mountPath": "/models", "readOnly": True}],
    }


def selects(selector: Json, target: Json) -> bool:
    return selector.items() <= target["metadata"]["labels"].items()


def address_of(pod: Pod) -> str:
    return f"127.0.0.1:{pod.port('spanwatch-grpc')}"


def check(address: str, *flags: str) -> Json:
    command = [BINARY, "check", f"--server={address}", CONTEXT, "--answer=In 1947.", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if result.returncode:
        raise Refused(result.stderr)
    return json.loads(result.stdout)


def metrics(pod: Pod) -> dict[str, float]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{pod.port('spanwatch-http')}/metrics") as response:
        lines = response.read().decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if line.startswith("spanwatch_"))
    return {series: float(value) for series, _, value in samples}


def loads(pod: Pod) -> float:
    return metrics(pod)['spanwatch_model_loads_total{result="loaded"}']


def run_helm_test(server: Pod) -> tuple[int, str]:
    """Runs `helm test` and its pod. Gives Helm's exit status, and the pod's log."""
    namespace, name = server.namespace, f"{NAME}-test"
    previous = namespace.all("pods").get(name)
    command = ["helm", "test", NAME, "--namespace", namespace.name]
    with running(command, env=helm_environment(namespace.cluster.home)) as helm_test:
        manifest = helm_test.until(
            lambda: (
                (pod := namespace.all("pods").get(name)) != previous
                and pod
                and "deletionTimestamp" not in pod["metadata"]
                and pod
            )
        )
        service = namespace.get("services", NAME)["spec"]
        [port] = service["ports"]
        assert selects(service["selector"], server.manifest)
        assert not selects(service["selector"], manifest)
        assert is_admitted(namespace.get("networkpolicies", NAME), manifest, port["targetPort"])

        route = (
            f"{NAME}.{namespace.name}.svc:{port['port']}",
            f"127.0.0.1:{server.port(port['targetPort'])}",
        )
        with scheduled(namespace, manifest) as pod:
            pod.sync_volumes("check")
            assert f"--server={route[0]}" in pod.command("check")
            result = subprocess.run(
                [argument.replace(*route) for argument in pod.command("check")],
                env=pod.environment("check"),
                capture_output=True,
                text=True,
                timeout=120,
            )
        status = {"status": {"phase": "Failed" if result.returncode else "Succeeded"}}
        namespace.cluster.request("PATCH", f"{namespace.path('pods')}/{name}/status", status)
        return helm_test.popen.wait(120), result.stdout + result.stderr


def is_admitted(policy: Json, client: Json, port: str) -> bool:
    """Of a client in the policy's own namespace."""
    rules = [rule for rule in policy["spec"]["ingress"] if rule["ports"][0]["port"] == port]
    peers = [peer["podSelector"] for rule in rules for peer in rule["from"]]
    return any(selects(peer.get("matchLabels", {}), client) for peer in peers)


def issue(folder: Path, name: str, authority: str | None = None) -> dict[str, str]:
    """A certificate for 127.0.0.1 as a Secret's files, or without `authority` an authority's."""
    command = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt"
    if authority:
        command += f" -CA {authority}.crt -CAkey {authority}.key"
        command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    files = {
        "tls.crt": f"{name}.crt",
        "tls.key": f"{name}.key",
        "ca.crt": f"{authority or name}.crt",
    }
    return {key: (folder / file).read_text() for key, file in files.items()}


def cached_base() -> Path:
    """The default model's base, where `make setup` puts it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    hub = Path(os.environ.get("HF_HUB_CACHE", home / "hub"))
    manifest = json.loads((ROOT / "detectors/multilingual-base/spanwatch.json").read_text())
    return hub / "models--FacebookAI--xlm-roberta-base/snapshots" / manifest["base_revision"]


def test_the_default_model_needs_no_hub_and_a_hub_model_joins_it_live(namespace: Namespace) -> None:
    with running_hub() as hub:
        settings = {**free_listeners(), "allowed_sources": ["acme/*"]}
        values = {"settings": settings, "extraEnv": [{"name": "HF_ENDPOINT", "value": hub.url}]}
        assert f"{NAME}.{namespace.name}.svc:50051" in namespace.install(NAME, values)
        with scheduled(namespace, namespace.create_pod(NAME)) as pod:
            (pod.root / "image").mkdir()
            (pod.root / "image/base").symlink_to(cached_base())
            with pod.serving() as server:
                status, log = run_helm_test(pod)
                assert status == 0, log
                assert [span["text"] for span in json.loads(log)["spans"]] == ["1947"]
                assert hub.asked == []

                settings["model"] = "multilingual-chat"
                settings["models"] = [{"name": "tiny", "source": "acme/modernbert"}]
                namespace.install(NAME, values)
                pod.sync_volumes("spanwatch")
                server.until(lambda: "the settings file is applied" in server.log())
                assert check(address_of(pod), "--model=tiny")["model"] == "tiny"
                assert loads(pod) == 2
                assert (pod.root / "spanwatch-cache/hub/models--acme--modernbert").is_dir()
                assert os.listdir(pod.root / "image") == ["base"]


def test_a_new_model_list_is_served_without_a_restart(namespace: Namespace) -> None:
    values = tiny_values()
    namespace.install(NAME, values)
    before = namespace.get("deployments", NAME)
    with scheduled(namespace, namespace.create_pod(NAME)) as pod, pod.serving() as server:
        address = address_of(pod)
        old_digest = check(address)["model_digest"]
        command = [BINARY, "check", f"--server={address}", CONTEXT]
        with running(command, stdin=subprocess.PIPE) as stream:
            stream.popen.stdin.write(b"It opened in 1947. It ")
            stream.popen.stdin.flush()
            stream.until(lambda: metrics(pod)["spanwatch_streams_open"] == 1)

            values["settings"]["models"] = [
                {"name": "judge", "source": "/models/eurobert"},
                {"name": "german", "source": "/models/xlm-roberta", "window": 128},
            ]
            values["settings"]["languages"] = {"de": "german"}
            namespace.install(NAME, values)
            after = namespace.get("deployments", NAME)
            assert after["spec"] == before["spec"]
            pod.sync_volumes("spanwatch")
            server.until(lambda: "the settings file is applied" in server.log())
            assert check(address)["model_digest"] != old_digest
            assert check(address, "--language=de")["model"] == "german"
            assert "need a restart" not in server.log()

            stream.popen.communicate(b"closed in 1950.", timeout=120)
            report = json.loads(stream.log())
            assert (report["done"], report["model_digest"]) == (True, old_digest)

        values["settings"]["cache_mib"] = 64
        namespace.install(NAME, values)
        assert namespace.get("deployments", NAME)["spec"]["template"] != after["spec"]["template"]
        # The server agrees that this key needs one.
        pod.sync_volumes("spanwatch")
        server.until(lambda: "need a restart" in server.log())


def test_large_and_small_integers_reach_the_server(namespace: Namespace) -> None:
    values = tiny_values(max_streams=1_000_000, max_prompt_bytes=20_000_000, closed_book_bytes=0)
    # --set makes an integer, and a file makes a float.
    namespace.install(NAME, values, "--set=settings.cache_mib=3")
    with scheduled(namespace, namespace.create_pod(NAME)) as pod, pod.serving():
        assert metrics(pod)["spanwatch_streams_limit"] == 1_000_000
        assert metrics(pod)["spanwatch_cache_budget_bytes"] == 3 << 20


def test_the_server_opens_only_its_two_ports_and_drains(namespace: Namespace) -> None:
    namespace.install(NAME, tiny_values(drain_delay_seconds=0, drain_seconds=100))
    with scheduled(namespace, namespace.create_pod(NAME)) as pod, pod.serving() as server:
        declared = {pod.port("spanwatch-grpc"), pod.port("spanwatch-http")}
        assert listening_ports(server.popen.pid) == declared

        command = [BINARY, "check", f"--server={address_of(pod)}", CONTEXT]
        with running(command, stdin=subprocess.PIPE) as stream:
            stream.until(lambda: metrics(pod)["spanwatch_streams_open"] == 1)
            server.popen.terminate()
            server.until(lambda: pod.probe("readiness") == 503)
            assert pod.probe("liveness") == 200
            stream.popen.communicate(b"It opened in 1947.", timeout=120)
            assert json.loads(stream.log())["done"]
        assert server.popen.wait(pod.manifest["spec"]["terminationGracePeriodSeconds"]) == 0


def listening_ports(pid: int) -> set[int]:
    descriptors = {os.path.basename(path.resolve()) for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    listening = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in descriptors]
    return {int(row[1].partition(":")[2], 16) for row in listening}


def test_helm_test_passes_tls_a_token_and_the_policy(namespace: Namespace, tmp_path: Path) -> None:
    namespace.create_secret("authority", issue(tmp_path, "authority"))
    namespace.create_secret("server", issue(tmp_path, "server", "authority"))
    namespace.create_secret("client", issue(tmp_path, "client", "authority"))
    namespace.create_secret("bearer", {"value": "a-long-enough-token\n"})
    values = {
        **tiny_values(),
        "tls": {"secretName": "server"},
        "auth": {"token": {"secretName": "bearer", "key": "value"}},
        "service": {"port": 443},
        "networkPolicy": {"clients": []},
    }
    namespace.install(NAME, values)
    with scheduled(namespace, namespace.create_pod(NAME)) as pod, pod.serving():
        status, log = run_helm_test(pod)
        assert status == 0, log
        with pytest.raises(Refused, match="token"):
            check(address_of(pod), f"--ca={tmp_path / 'authority.crt'}")

    values["auth"]["clientCA"] = {"secretName": "authority"}
    assert "test.tlsSecretName" in namespace.install(NAME, values)
    with scheduled(namespace, namespace.create_pod(NAME)) as pod, pod.serving():
        assert not (pod.root / "spanwatch-client-ca/tls.key").exists()
        status, log = run_helm_test(pod)
        assert status != 0 and "certificate" in log, log

        namespace.install(NAME, {**values, "test": {"tlsSecretName": "client"}})
        status, log = run_helm_test(pod)
        assert status == 0, log


def test_an_upgrade_turns_on_every_option(namespace: Namespace) -> None:
    namespace.install(NAME, {})
    switches = "autoscaling", "serviceMonitor", "prometheusRule", "dashboard"
    values: Json = {switch: {"enabled": True} for switch in switches}
    values["serviceMonitor"] |= {"interval": "15s", "labels": {"release": "monitoring"}}
    values["autoscaling"]["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": 600}}
    values |= {
        "image": {"repository": "example/spanwatch", "digest": f"sha256:{'0' * 64}"},
        "imagePullSecrets": [{"name": "registry"}],
        "tls": {"secretName": "server"},
        "service": {"headless": True, "type": "LoadBalancer"},
        "modelCache": {"existingClaim": "cache"},
        "podDisruptionBudget": {"maxUnavailable": "25%"},
        "podLabels": {"team": "gateway"},
        "podAnnotations": {"note": "1"},
        "networkPolicy": {"egress": {"restricted": True, "rules": [{"ports": [{"port": 443}]}]}},
    }
    notes = namespace.install(NAME, values, "--values", CHART / "values-gpu.yaml")
    assert "calls need no credentials" in notes

    pod = namespace.create_pod(NAME)
    assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"
    assert "nvidia.com/gpu" in [toleration["key"] for toleration in pod["spec"]["tolerations"]]
    services = namespace.all("services")
    assert services[f"{NAME}-headless"]["spec"]["clusterIP"] == "None"
    selectors = [
        *(service["spec"]["selector"] for service in services.values()),
        namespace.get("poddisruptionbudgets", NAME)["spec"]["selector"]["matchLabels"],
        namespace.get("networkpolicies", NAME)["spec"]["podSelector"]["matchLabels"],
        pod["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ]
    assert all(selects(selector, pod) for selector in selectors)
    assert namespace.get("horizontalpodautoscalers", NAME)["spec"]["scaleTargetRef"]["name"] == NAME
    assert namespace.get("prometheusrules", NAME)["spec"]["groups"]
    endpoint = scraped_endpoint(namespace, NAME, pod)
    assert endpoint["tlsConfig"]["serverName"] == f"{NAME}.{namespace.name}.svc"

    # An upgrade leaves the autoscaler's count alone.
    scale = f"{namespace.path('deployments')}/{NAME}/scale"
    namespace.cluster.request("PATCH", scale, {"spec": {"replicas": 5}})
    namespace.install(NAME, {**values, "strategy": {"type": "Recreate"}})
    assert namespace.get("deployments", NAME)["spec"]["replicas"] == 5

    helm(namespace.cluster.home, "uninstall", NAME, "--namespace", namespace.name)
    assert not namespace.all("services") and not namespace.all("configmaps")


def scraped_endpoint(namespace: Namespace, name: str, pod: Json) -> Json:
    """The ServiceMonitor's endpoint, once it is shown to lead to the pod's HTTP port, once."""
    monitor = namespace.get("servicemonitors", name)["spec"]
    [endpoint] = monitor["endpoints"]
    services = namespace.all("services").values()
    [service] = [each for each in services if selects(monitor["selector"]["matchLabels"], each)]
    assert selects(service["spec"]["selector"], pod)
    [port] = service["spec"]["ports"]
    http_port = Pod(namespace, pod, Path()).port("spanwatch-http")
    assert (port["name"], port["targetPort"]) == (endpoint["port"], http_port)
    assert "spanwatch" in endpoint["relabelings"][0]["replacement"]
    return endpoint


def test_the_namespace_refuses_a_pod_below_the_restricted_level(namespace: Namespace) -> None:
    namespace.install(NAME, {"securityContext": {"allowPrivilegeEscalation": True}})
    with pytest.raises(Refused, match="violates PodSecurity"):
        namespace.create_pod(NAME)


@pytest.mark.parametrize("transport", ["unix:", "127.0.0.1:"])
def test_a_gateway_reaches_its_sidecar(
    namespace: Namespace, tmp_path: Path, transport: str
) -> None:
    parent = shutil.copytree(ROOT / "helm", tmp_path / "helm") / "example-gateway"
    helm(tmp_path, "dependency", "update", parent)
    helm(tmp_path, "lint", "--strict", parent)
    values = tiny_values(listen=None if transport == "unix:" else f"127.0.0.1:{free_port()}")
    values["serviceMonitor"] = {"enabled": True}
    namespace.install("gateway", {"spanwatch": values}, chart=parent)
    [before] = namespace.all("deployments").values()
    assert not namespace.all("networkpolicies")

    with scheduled(namespace, namespace.create_pod("gateway")) as pod, pod.serving() as server:
        assert pod.manifest["spec"]["initContainers"][0]["restartPolicy"] == "Always"
        assert "scheme" not in scraped_endpoint(namespace, "gateway-spanwatch", pod.manifest)
        address = pod.environment("gateway")["VERIFIER_ADDRESS"]
        assert address.startswith(transport)
        assert check(address)["model"] == "judge"

        values["settings"]["models"] = [{"name": "next", "source": "/models/eurobert"}]
        namespace.install("gateway", {"spanwatch": values}, chart=parent)
        assert namespace.get("deployments", "gateway")["spec"] == before["spec"]
        pod.sync_volumes("spanwatch")
        server.until(lambda: "the settings file is applied" in server.log())
        assert check(address)["model"] == "next"

    values["settings"]["cache_mib"] = 64
    namespace.install("gateway", {"spanwatch": values}, chart=parent)
    assert namespace.get("deployments", "gateway")["spec"] != before["spec"]
