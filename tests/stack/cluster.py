"""A real Kubernetes API server on loopback, and Helm. No controller or kubelet runs."""

import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import ROOT, free_port, running, status

Json = dict[str, Any]

CHART = ROOT / "helm/spanwatch"
GROUPS = {
    "deployments": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
}


class Refused(Exception):
    """Helm or the API server said no."""


def helm_environment(home: Path) -> dict[str, str]:
    """Keeps Helm from the user's own clusters and repositories."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}


def helm(home: Path, *arguments: object, values: Json | None = None) -> str:
    command = ["helm", *map(str, arguments), *([] if values is None else ["--values=-"])]
    result = subprocess.run(
        command,
        input=json.dumps(values, ensure_ascii=False),
        env=helm_environment(home),
        capture_output=True,
        text=True,
        timeout=120,
    )
    if result.returncode:
        raise Refused(result.stdout + result.stderr)
    return result.stdout


@dataclass
class Cluster:
    home: Path
    url: str
    token: str
    tls: ssl.SSLContext

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            f"{self.url}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": kind},
        )
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise Refused(error.read().decode()) from None

    def restricted_namespace(self) -> "Namespace":
        namespace = Namespace(self, f"test-{secrets.token_hex(4)}")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": namespace.name, "labels": labels}
        self.request("POST", "api/v1/namespaces", {"metadata": metadata})
        # A controller would make it.
        namespace.create("serviceaccounts", {"metadata": {"name": "default"}})
        return namespace


@dataclass
class Namespace:
    cluster: Cluster
    name: str

    def path(self, kind: str) -> str:
        return f"{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}"

    def get(self, kind: str, name: str) -> Json:
        return self.cluster.request("GET", f"{self.path(kind)}/{name}")

    def all(self, kind: str) -> dict[str, Json]:
        items = self.cluster.request("GET", self.path(kind))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def create(self, kind: str, body: Json) -> Json:
        return self.cluster.request("POST", self.path(kind), body)

    def create_secret(self, name: str, files: dict[str, str]) -> None:
        self.create("secrets", {"metadata": {"name": name}, "stringData": files})

    def create_pod(self, deployment: str) -> Json:
        """Pod Security admission only warns of a Deployment. It refuses a pod."""
        template = self.get("deployments", deployment)["spec"]["template"]
        template["metadata"]["generateName"] = f"{deployment}-"
        return self.create("pods", template)

    def install(self, release: str, values: Json, *flags: object, chart: Path = CHART) -> str:
        """Upgrades the release if it exists."""
        command = "upgrade", "--install", release, chart, "--namespace", self.name, *flags
        return helm(self.cluster.home, *command, values=values)


@contextmanager
def running_cluster(home: Path) -> Iterator[Cluster]:
    token, port = secrets.token_hex(16), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = home / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    etcd = [
        "etcd",
        f"--data-dir={home / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        # The reconciler refuses a loopback address.
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={home}",
        f"--token-auth-file={home / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    environment = {"PATH": os.environ["PATH"]}
    with running(etcd, env=environment) as store:
        store.until(lambda: status(f"{clients}/health") == 200)
        with running(api_server, env=environment) as server:
            # The key is written after the certificate.
            server.until((home / "apiserver.key").exists)
            url, authority = f"https://127.0.0.1:{port}", home / "apiserver.crt"
            tls = ssl.create_default_context(cafile=authority)
            server.until(lambda: status(f"{url}/readyz", tls) == 200)
            write_kubeconfig(home / "kubeconfig", url, authority, token)
            yield Cluster(home, url, token, tls)


def write_kubeconfig(path: Path, url: str, authority: Path, token: str) -> None:
    cluster = {"server": url, "certificate-authority": str(authority)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
