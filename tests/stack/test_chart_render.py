"""What the chart renders, and which values it refuses. These tests need no cluster."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tomllib
import yaml
from cluster import CHART, Json, Refused, helm
from processes import ROOT

IMAGE_BASE = "/opt/spanwatch/base"
BUILT_IN = {"name": "general", "source": "multilingual-base"}
FROM_HUB = {"name": "german", "source": "acme/german"}


def render(home: Path, values: Json, release: str = "x", chart: Path = CHART) -> dict[str, Json]:
    documents = yaml.safe_load_all(helm(home, "template", release, chart, values=values))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in documents if each}


def settings_of(objects: dict[str, Json]) -> Json:
    return tomllib.loads(objects["ConfigMap/x-spanwatch"]["data"]["spanwatch.toml"])


def template_of(objects: dict[str, Json]) -> Json:
    return objects["Deployment/x-spanwatch"]["spec"]["template"]


@pytest.mark.parametrize(
    "flags", [[], ["--set=mode=sidecar"], ["--values", CHART / "values-gpu.yaml"]]
)
def test_the_chart_passes_strict_lint(tmp_path: Path, flags: list[object]) -> None:
    assert "0 chart(s) failed" in helm(tmp_path, "lint", "--strict", CHART, *flags)


def test_the_chart_has_the_version_of_the_crate() -> None:
    crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == crate["version"]


def test_a_package_carries_the_dashboard_and_the_alerts(tmp_path: Path) -> None:
    helm(tmp_path, "package", CHART, "--destination", tmp_path)
    values = {"dashboard": {"enabled": True}, "prometheusRule": {"enabled": True}}
    objects = render(tmp_path, values, chart=next(tmp_path.glob("*.tgz")))
    dashboard = objects["ConfigMap/x-spanwatch-dashboard"]["data"]["spanwatch.json"]
    assert json.loads(dashboard) == json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    alerts = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())
    assert objects["PrometheusRule/x-spanwatch"]["spec"] == alerts


def test_any_setting_keeps_its_value_and_type(tmp_path: Path) -> None:
    given = {
        "cache_mib": 1_000_000,
        "max_prompt_bytes": 2**32 - 1,
        "drain_delay_seconds": 0,
        "templates": 'a "b" \\ <c>\n\tü 😀 {{ d }}',
        "models": [{**FROM_HUB, "window": 8192}],
        "languages": {"no": "german", "pt-BR": "german"},
        "later_ratio": 0.25,
        "later_switch": False,
        "later_list": [],
    }
    rendered = settings_of(render(tmp_path, {"settings": {**given, "dtype": None}}))
    # As JSON, since 1 == 1.0 == True.
    kept = {key: rendered[key] for key in given}
    assert json.dumps(kept, sort_keys=True) == json.dumps(given, sort_keys=True)
    assert "dtype" not in rendered


def test_only_the_settings_that_need_a_restart_change_the_pods(tmp_path: Path) -> None:
    def template(settings: Json) -> Json:
        return template_of(render(tmp_path, {"settings": {"allowed_sources": [], **settings}}))

    before = template({})
    live = {
        "model": "acme/judge",
        "base_model": "acme/base",
        "templates": "/templates",
        "template_language": "de",
        "window": 512,
        "models": [BUILT_IN, FROM_HUB],
        "languages": {"de": "german"},
    }
    assert template(live) == before
    for change in {"cache_mib": 512}, {"allowed_sources": ["acme/*"]}, {"a_later_key": 1}:
        assert template(change) != before, change


@pytest.mark.parametrize(
    ("given", "top", "entries"),
    [
        ({}, IMAGE_BASE, []),
        ({"models": [FROM_HUB, BUILT_IN]}, None, [None, IMAGE_BASE]),
        ({"model": "multilingual-base", "models": [FROM_HUB]}, IMAGE_BASE, [None]),
        ({"models": [{**BUILT_IN, "name": "multilingual-base"}]}, None, [IMAGE_BASE]),
        ({"models": [{**BUILT_IN, "base_model": "/own"}]}, None, ["/own"]),
        ({"base_model": "/own"}, "/own", []),
        ({"model": "acme/judge"}, None, []),
    ],
)
def test_only_the_built_in_model_gets_the_base_in_the_image(
    tmp_path: Path, given: Json, top: str | None, entries: list[str | None]
) -> None:
    settings = settings_of(render(tmp_path, {"settings": given}))
    assert settings.get("base_model") == top
    assert [model.get("base_model") for model in settings.get("models", [])] == entries


def test_without_the_cache_volume_the_cache_in_the_image_is_used(tmp_path: Path) -> None:
    objects = render(tmp_path, {"modelCache": {"enabled": False}})
    assert "base_model" not in settings_of(objects)
    assert "HF_H" not in json.dumps(template_of(objects))


@pytest.mark.parametrize(
    ("values", "followed"),
    [
        ({}, ["requests.cpu"]),
        ({"resources": {"limits": {"cpu": "3500m"}}}, ["limits.cpu"]),
        ({"resources": None}, []),
        ({"settings": {"threads": 3}}, []),
    ],
)
def test_threads_follow_the_cpu(tmp_path: Path, values: Json, followed: list[str]) -> None:
    variables = template_of(render(tmp_path, values))["spec"]["containers"][0]["env"]
    threads = [each for each in variables if each["name"] == "SPANWATCH_THREADS"]
    assert [each["valueFrom"]["resourceFieldRef"]["resource"] for each in threads] == followed


def test_the_grace_period_follows_the_drain(tmp_path: Path) -> None:
    objects = render(tmp_path, {"settings": {"drain_delay_seconds": 7, "drain_seconds": 100}})
    assert template_of(objects)["spec"]["terminationGracePeriodSeconds"] == 112


def test_one_replica_has_no_disruption_budget(tmp_path: Path) -> None:
    assert "PodDisruptionBudget/x-spanwatch" in render(tmp_path, {})
    assert "PodDisruptionBudget/x-spanwatch" not in render(tmp_path, {"replicaCount": 1})


def test_empty_lists_of_peers_admit_only_the_test(tmp_path: Path) -> None:
    values = {"networkPolicy": {"clients": [], "scrapers": [], "egress": {"restricted": True}}}
    policy = render(tmp_path, values)["NetworkPolicy/x-spanwatch"]["spec"]
    [rule] = policy["ingress"]
    [peer] = rule["from"]
    assert peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] == "test"
    assert policy["policyTypes"] == ["Ingress", "Egress"] and "egress" not in policy


def test_the_longest_release_name_gives_valid_names(tmp_path: Path) -> None:
    values = {"service": {"headless": True}, "dashboard": {"enabled": True}}
    objects = render(tmp_path, values, release="a.b" + "c" * 50)
    assert sum(key.startswith(("Service/", "ConfigMap/")) for key in objects) == 4
    for each in objects.values():
        assert re.fullmatch("[a-z][-a-z0-9]{0,61}[a-z0-9]", each["metadata"]["name"])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 3}, "replicas"),
        ({"mode": "daemon"}, "mode"),
        ({"settings": {"cacheMib": 1}}, "cacheMib"),
        ({"settings": {"drain_seconds": "30s"}}, "drain_seconds"),
        ({"settings": {"admin_listen": False}}, "admin_listen"),
        ({"settings": {"models": [{"name": "judge"}]}}, "source"),
        ({"settings": {"languages": {"false": "norwegian"}}}, 'write "no"'),
        ({"settings": {"listen": "127.0.0.1:50051"}}, "a Service cannot reach"),
        ({"settings": {"http_listen": "unix:/run/http.sock"}}, "probes cannot reach"),
        ({"settings": {"listen": "0.0.0.0:9090"}}, "the same port"),
        ({"auth": {"clientCA": {"secretName": "ca"}}}, "set tls.secretName"),
        ({"tls": {"secretName": "tls"}, "settings": {"tls_key": "/key"}}, "both set"),
        ({"extraEnv": [{"name": "SPANWATCH_DRAIN_SECONDS"}]}, "use settings.drain_seconds"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path: Path, values: Json, cause: str) -> None:
    with pytest.raises(Refused, match=cause):
        render(tmp_path, values)


def test_a_parent_that_leaves_the_mode_at_pool_is_told(tmp_path: Path) -> None:
    parent = shutil.copytree(ROOT / "helm", tmp_path / "helm") / "example-gateway"
    helm(tmp_path, "dependency", "update", parent)
    with pytest.raises(Refused, match="spanwatch.mode: sidecar"):
        render(tmp_path, {"spanwatch": {"mode": "pool"}}, chart=parent)


def test_clients_reach_http_only_when_asked(tmp_path: Path) -> None:
    for port, expected in [(0, ["spanwatch-grpc"]), (80, ["spanwatch-grpc", "spanwatch-http"])]:
        objects = render(tmp_path, {"service": {"httpPort": port}})
        served = objects["Service/x-spanwatch"]["spec"]["ports"]
        admitted = objects["NetworkPolicy/x-spanwatch"]["spec"]["ingress"][0]["ports"]
        assert [each["targetPort"] for each in served] == expected
        assert [each["port"] for each in admitted] == expected
        assert settings_of(objects)["http_api"] == bool(port)


def test_routes_are_settings_like_any_other(tmp_path: Path) -> None:
    routes = [{"name": "rag", "policy": "enforce", "retrieval": True}, {"sample_rate": 0.1}]
    assert settings_of(render(tmp_path, {"settings": {"routes": routes}}))["routes"] == routes


def test_capture_adds_a_volume_and_its_rates_and_routes_change_live(tmp_path: Path) -> None:
    values: Json = {"capture": {"enabled": True}}
    objects = render(tmp_path, values)
    pod = template_of(objects)["spec"]
    folder = str(Path(settings_of(objects)["capture_file"]).parent)
    (mount,) = (it for it in pod["containers"][0]["volumeMounts"] if it["mountPath"] == folder)
    assert {"name": mount["name"], "emptyDir": {"sizeLimit": "2Gi"}} in pod["volumes"]

    live = {"settings": {"routes": [{"capture_flagged_rate": 0.5}], "default_policy": "enforce"}}
    assert template_of(render(tmp_path, values | live)) == template_of(objects)
    with pytest.raises(Refused, match="capture.enabled"):
        render(tmp_path, live)
    values["capture"]["existingClaim"] = "labels"
    with pytest.raises(Refused, match="replicaCount 1"):
        render(tmp_path, values)
    alone = render(tmp_path, values | {"replicaCount": 1, "strategy": {"type": "Recreate"}})
    claim = {"name": mount["name"], "persistentVolumeClaim": {"claimName": "labels"}}
    assert claim in template_of(alone)["spec"]["volumes"]
