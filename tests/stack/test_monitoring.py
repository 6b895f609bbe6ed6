"""The dashboard and the alerts, held to what a real Prometheus scrapes from a server under load."""

import json
import math
import re
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass

import pytest
import yaml
from processes import BINARY, ROOT, free_port, running, status, tiny_incremental_model

CONFIGS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load((CONFIGS / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
CASES = yaml.safe_load((CONFIGS / "alerts_test.yaml").read_text())["tests"]
# Prometheus adds these to each series; the last one only on Kubernetes.
TARGET_LABELS = {"job", "instance", "namespace"}

each_panel = pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
each_alert = pytest.mark.parametrize("alert", RULES)


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        pytest.fail(error.read().decode())


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@dataclass
class Stack:
    server: str
    prometheus: str

    def api(self, path, **parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(get(f"http://{self.prometheus}/api/v1/{path}?{query}"))["data"]

    def series(self, selector):
        return self.api("series", **{"match[]": selector})

    def value(self, query):
        return sum(float(each["value"][1]) for each in self.api("query", query=query)["result"])


def write_prometheus_config(path, target):
    """The shipped one, with another target and a faster clock."""
    config = yaml.safe_load((CONFIGS / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(CONFIGS / file) for file in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    path.write_text(yaml.safe_dump(config))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    grpc, http, web = (f"127.0.0.1:{free_port()}" for _ in range(3))
    write_prometheus_config(folder / "prometheus.yaml", http)
    model = tiny_incremental_model(folder)
    (folder / "spanwatch.toml").write_text(f"""
        models = [{{ name = "tiny", source = "{model}" }}, {{ name = "next", source = "{model}" }}]
        shadow = {{ model = "next", sample_rate = 1 }}
    """)
    serve = [BINARY, "serve", "--config", folder / "spanwatch.toml", "--admin-listen", "off"]
    scrape = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={web}"]
    # Debian's build would keep the samples in /var/lib, for the next run to find.
    scrape.append("--storage.tsdb.path=data")
    stack = Stack(http, web)

    with (
        running([*serve, "--listen", grpc, "--http-listen", http]) as server,
        running(scrape, cwd=folder) as prometheus,
    ):
        server.until(lambda: status(f"http://{http}/readyz") == 200)
        prometheus.until(lambda: status(f"http://{web}/-/ready") == 200)
        # A rate needs a sample from before the load.
        prometheus.until(lambda: stack.value("spanwatch_ready"))

        check = [BINARY, "check", "--server", grpc, "--context", "A.", "--answer", "B."]
        assert subprocess.run([*check, "--model", "absent"], capture_output=True).returncode == 1
        subprocess.run([*check, "--model", "next"], capture_output=True, check=True)
        bench = [BINARY, "bench", "--server", grpc, "--streams", "4", "--rate", "100"]
        subprocess.run(bench, check=True, timeout=120)

        prometheus.until(lambda: stack.value('spanwatch_shadow_answers_total{result!="shed"}'))
        finished = time.time()
        prometheus.until(lambda: stack.value("timestamp(spanwatch_ready)") > finished)
        yield stack


def selectors(query):
    """Each metric that a query reads, with its matchers as (label, operator, value)."""
    for name, matchers in re.findall(r"\b(spanwatch_\w+|up)\b(?:\{(.*?)\})?", query):
        yield name, re.findall(r'(\w+)(=~|!~|!=|=)"(.*?)"', matchers)


def assert_names_are_exported(stack, query):
    known = TARGET_LABELS | set(re.findall(r'label_replace\(.*?\}, "(\w+)"', query))
    found = list(selectors(query))
    assert found, f"{query} reads no metric"
    for name, matchers in found:
        series = stack.series(name)
        assert series, f"{name} is not exported"
        known |= {label for each in series for label in each}
        for label, _, values in matchers:
            if label not in TARGET_LABELS:
                # In an alternation, a wrong value would hide behind a right one.
                assert set(values.split("|")) <= {each.get(label) for each in series}, name
    for labels in re.findall(r"\b(?:by|without|on|ignoring) \((.*?)\)", query):
        assert set(labels.split(", ")) <= known


def interpolate(stack, query, everything):
    """Fills in variables as Grafana does, with All or with their first options chosen."""
    values = {"__rate_interval": "1m", "__range": "3h"}

    def fill(text):
        return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], text)

    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            options = [each[label] for each in stack.series(fill(selector))]
            assert options, variable["name"]
            all_value = variable.get("allValue", f"({'|'.join(options)})")
            values[variable["name"]] = all_value if everything else options[0]
    return fill(query)


def test_promtool_finds_no_fault_in_the_metrics(stack):
    metrics = get(f"http://{stack.server}/metrics")
    assert "spanwatch_streams_total" in metrics
    assert promtool("check", "metrics", input=metrics) == ""


@each_panel
def test_a_panel_reads_only_exported_names(stack, panel):
    for target in panel["targets"]:
        assert_names_are_exported(stack, target["expr"])


@each_panel
@pytest.mark.parametrize("everything", [True, False], ids=["all", "one"])
def test_each_query_of_a_panel_returns_numbers(stack, panel, everything):
    now = time.time()
    for target in panel["targets"]:
        query = interpolate(stack, target["expr"], everything)
        if target.get("instant"):
            result = stack.api("query", query=query)["result"]
        else:
            # The range runs ahead, so that queries which look an hour back find the load too.
            result = stack.api("query_range", query=query, start=now, end=now + 3700, step=60)
            result = result["result"]
        assert result, query
        for series in result:
            samples = series.get("values") or [series["value"]]
            assert any(math.isfinite(float(value)) for _, value in samples), query
            legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
            assert set(legend) <= set(series["metric"]), query


@each_panel
def test_a_panel_explains_itself_and_follows_the_variables(panel):
    assert panel["description"]
    assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    assert panel["type"] in ("table", "heatmap") or panel["fieldConfig"]["defaults"]["unit"]
    for target in panel["targets"]:
        for _, matchers in selectors(target["expr"]):
            assert {("job", "=~", "$job"), ("instance", "=~", "$instance")} <= set(matchers)


def test_panels_share_no_id_and_no_place():
    ids = [panel["id"] for panel in DASHBOARD["panels"]]
    cells = [
        (box["x"] + x, box["y"] + y)
        for box in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(box["w"])
        for y in range(box["h"])
    ]
    assert len(set(ids)) == len(ids)
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24


@each_alert
def test_an_alert_reads_only_exported_names(stack, alert):
    assert_names_are_exported(stack, RULES[alert]["expr"])


def test_prometheus_evaluates_each_alert_and_none_fires_on_a_sound_server(stack):
    rules = [rule for group in stack.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(RULES, "ok")
    assert [rule["name"] for rule in rules if rule["state"] == "firing"] == []


def test_promtool_accepts_the_config_and_passes_the_unit_tests():
    assert f"{len(RULES)} rules found" in promtool("check", "config", CONFIGS / "prometheus.yaml")
    assert "SUCCESS" in promtool("test", "rules", CONFIGS / "alerts_test.yaml")


def test_the_unit_tests_feed_only_series_that_are_exported(stack):
    open_ended = {"model", "digest"}
    for series in (each["series"] for case in CASES for each in case["input_series"]):
        ((name, labels),) = selectors(series)
        matchers = [
            f'{label}!=""' if label in open_ended else f'{label}="{value}"'
            for label, _, value in labels
            if label not in TARGET_LABELS
        ]
        assert stack.series(f"{name}{{{','.join(matchers)}}}"), series


@each_alert
def test_an_alert_is_seen_to_fire_and_to_stay_quiet_and_says_what_to_do(alert):
    (case,) = (case for case in CASES if case["name"] == alert)
    assert (alert, []) in [(t["alertname"], t["exp_alerts"]) for t in case["alert_rule_test"]]
    (firing,) = case["promql_expr_test"]
    assert f'ALERTS{{alertname="{alert}", alertstate="firing"}}' in firing["expr"]

    annotations = RULES[alert]["annotations"]
    assert annotations["summary"] and annotations["action"]
    # A label that the alert lacks would leave a gap in its text.
    labels = re.findall(r"(\w+)=", firing["exp_samples"][0]["labels"])
    assert set(re.findall(r"\$labels\.(\w+)", str(annotations))) <= set(labels)


def test_the_docs_list_each_alert_with_its_severity_and_wait():
    docs = (ROOT / "docs/production.md").read_text()
    listed = re.findall(r"^\| `(Spanwatch\w+)` \| (\w+) \| (\w*) ?\|", docs, re.MULTILINE)
    assert listed == [
        (name, rule["labels"]["severity"], rule.get("for", "")) for name, rule in RULES.items()
    ]
