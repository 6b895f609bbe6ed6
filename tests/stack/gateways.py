"""spanwatch, Envoy and LiteLLM, run from the files in deploy/."""

import json
import os
import re
import socket
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from processes import BINARY, ROOT, Process, free_port, running, status

PROGRAMS = Path(sys.executable).parent
HTTP = httpx.Client(trust_env=False, timeout=120)


@dataclass
class Spanwatch:
    process: Process
    grpc_port: int
    url: str
    proxy_url: str | None
    admin: str
    config: Path

    def check(self, **request):
        return HTTP.post(f"{self.url}/v1/check", json=request).raise_for_status().json()

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        lines = re.findall(rf"(?m)^spanwatch_{name}\b.*", HTTP.get(f"{self.url}/metrics").text)
        chosen = [line for line in lines if all(f'{k}="{v}"' in line for k, v in labels.items())]
        assert chosen
        return sum(float(line.split()[-1]) for line in chosen)

    @contextmanager
    def counts(self, name, **labels):
        """Expects the block to count exactly one."""
        self.process.until(lambda: self.metric("streams_open") == 0)
        before = self.metric(name, **labels)
        yield
        self.process.until(lambda: self.metric(name, **labels) > before, seconds=30)
        assert self.metric(name, **labels) == before + 1

    def verdicts(self, request_id):
        def found():
            lines = [line for line in self.process.log().splitlines(True) if request_id in line]
            records = [json.loads(line) for line in lines if line.endswith("\n")]
            return [record for record in records if record["message"] == "verdict"]

        return self.process.until(found, seconds=30)


@contextmanager
def spanwatch(*arguments, settings="", routes="", ports=None, upstream=None, has_admin=False):
    """With `upstream`, a URL, it is a proxy too."""
    grpc_port, http_port = ports or (free_port(), free_port())
    command, proxy_url = ["serve"], None
    admin = f"127.0.0.1:{free_port()}" if has_admin else "off"
    if upstream:
        address = f"127.0.0.1:{free_port()}"
        command = ["proxy", "--upstream", upstream, "--proxy-listen", address]
        proxy_url = f"http://{address}"
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        own = f'listen = "127.0.0.1:{grpc_port}"\nhttp_listen = "127.0.0.1:{http_port}"\n'
        own += f'admin_listen = "{admin}"\nlog_format = "json"\n'
        print(
            own, settings, routes, (ROOT / "deploy/routes.toml").read_text(), sep="\n", file=config
        )
        config.flush()
        with running([BINARY, *command, "--config", config.name, *arguments]) as process:
            url = f"http://127.0.0.1:{http_port}"
            process.until(lambda: '"message":"ready"' in process.log())
            yield Spanwatch(process, grpc_port, url, proxy_url, admin, Path(config.name))


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def envoy(name, upstream_port, spanwatch_port, edit=str):
    """Yields its URL. The file is run with free ports in place of its own."""
    ports = {"10000": free_port(), "8000": upstream_port, "50051": spanwatch_port}
    text = edit((ROOT / f"deploy/envoy/{name}.yaml").read_text())
    text = re.sub(r"(?<=port_value: )\d+", lambda port: str(ports[port[0]]), text)
    options = ["--concurrency", 1, "--disable-hot-restart", "--log-level", "warn"]
    with running([PROGRAMS / "envoy", "--config-yaml", text, *options]) as process:
        process.until(lambda: listens(ports["10000"]))
        yield f"http://127.0.0.1:{ports['10000']}"


@contextmanager
def litellm(name, upstream_port, server, config=None):
    port, upstream = free_port(), f"http://127.0.0.1:{upstream_port}"
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT / "python"),
        "SPANWATCH_URL": server.url,
        "SPANWATCH_ADDRESS": f"127.0.0.1:{server.grpc_port}",
        "OPENAI_BASE_URL": f"{upstream}/v1",
        "OPENAI_API_KEY": "test",
        "ANTHROPIC_API_BASE": upstream,
        "ANTHROPIC_API_KEY": "test",
        "LITELLM_MASTER_KEY": "sk-test",
        # Or it would fetch these from GitHub.
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    config = config or ROOT / f"deploy/litellm/{name}.yaml"
    command = [PROGRAMS / "litellm", "--config", config, "--host", "127.0.0.1", "--port", port]
    with running(command, env=environment) as process:
        process.until(lambda: status(f"http://127.0.0.1:{port}/health/liveliness") == 200)
        yield f"http://127.0.0.1:{port}"
