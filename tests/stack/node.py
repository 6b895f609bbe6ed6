"""Does a kubelet's work for one pod, with the real binary as a plain process.

A container's mounts and the image's files become paths under a folder, and 0.0.0.0 becomes
127.0.0.1. A path that nothing mounts is left as it is, so the binary does not find it.
"""

import base64
import math
import re
import shutil
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster import Json, Namespace
from container import PREFIX, image_environment
from processes import BINARY, TINY_MODELS, Process, running, status

CLAIMS = {"tiny-models": TINY_MODELS}


@dataclass
class Pod:
    namespace: Namespace
    manifest: Json
    root: Path

    @property
    def containers(self) -> dict[str, Json]:
        spec = self.manifest["spec"]
        return {each["name"]: each for each in spec.get("initContainers", []) + spec["containers"]}

    def localize(self, container: str, text: str) -> str:
        """Rewrites the container's paths and addresses to those on this machine."""
        mounts = self.containers[container].get("volumeMounts", [])
        places = {mount["mountPath"]: self.root / mount["name"] for mount in mounts}
        places[PREFIX] = self.root / "image"
        pattern = rf"(?<![\w/])({'|'.join(map(re.escape, places))})(?![\w-])"
        text = re.sub(pattern, lambda found: str(places[found[1]]), text)
        return text.replace("0.0.0.0:", "127.0.0.1:")

    def sync_volumes(self, container: str) -> None:
        volumes = {volume["name"]: volume for volume in self.manifest["spec"].get("volumes", [])}
        for mount in self.containers[container].get("volumeMounts", []):
            assert "subPath" not in mount, "the kubelet never updates such a mount"
            volume, folder = volumes[mount["name"]], self.root / mount["name"]
            if "emptyDir" in volume:
                folder.mkdir(exist_ok=True)
            elif "persistentVolumeClaim" in volume:
                if not folder.exists():
                    folder.symlink_to(CLAIMS[volume["persistentVolumeClaim"]["claimName"]])
            elif "configMap" in volume:
                files = self.namespace.get("configmaps", volume["configMap"]["name"])["data"]
                swap_in(folder, {name: self.localize(container, files[name]) for name in files})
            else:
                swap_in(folder, self.secret_files(volume))

    def secret_files(self, volume: Json) -> dict[str, str]:
        files = {}
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            # The API server adds a volume with the service account's token, which nothing reads.
            if not (secret := source.get("secret")):
                continue
            data = self.namespace.get("secrets", secret.get("name") or secret["secretName"])["data"]
            for item in secret["items"]:
                files[item["path"]] = base64.b64decode(data[item["key"]]).decode()
        return files

    def environment(self, container: str) -> dict[str, str]:
        spec, variables = self.containers[container], image_environment()
        for variable in spec.get("env", []):
            if "valueFrom" in variable:
                reference = variable["valueFrom"]["resourceFieldRef"]
                bound, resource = reference["resource"].split(".")
                amount = cores(spec["resources"][bound][resource]) / cores(reference["divisor"])
                variables[variable["name"]] = str(math.ceil(amount))
            else:
                variables[variable["name"]] = variable["value"]
        return {name: self.localize(container, value) for name, value in variables.items()}

    def command(self, container: str) -> list[str]:
        arguments = self.containers[container]["args"]
        return [str(BINARY), *(self.localize(container, argument) for argument in arguments)]

    def port(self, name: str) -> int:
        ports = self.containers["spanwatch"]["ports"]
        return next(port["containerPort"] for port in ports if port["name"] == name)

    def probe(self, kind: str) -> int | None:
        get = self.containers["spanwatch"][f"{kind}Probe"]["httpGet"]
        # Like the kubelet, it checks no certificate and brings none.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        port = self.port(get["port"])
        return status(f"{get['scheme'].lower()}://127.0.0.1:{port}{get['path']}", tls)

    @contextmanager
    def serving(self) -> Iterator[Process]:
        """Starts the server's container, and passes its three probes."""
        self.sync_volumes("spanwatch")
        with running(self.command("spanwatch"), env=self.environment("spanwatch")) as server:
            server.until(lambda: self.probe("startup") == 200)
            assert (self.probe("readiness"), self.probe("liveness")) == (200, 200)
            yield server


@contextmanager
def scheduled(namespace: Namespace, manifest: Json) -> Iterator[Pod]:
    # pytest's own folders are too deep for a Unix socket's path.
    with tempfile.TemporaryDirectory() as root:
        yield Pod(namespace, manifest, Path(root))


def swap_in(folder: Path, files: dict[str, str]) -> None:
    """Writes a volume as the kubelet does: a new folder, and one rename of the link `..data`."""
    folder.mkdir(exist_ok=True)
    data, new = folder / "..data", Path(tempfile.mkdtemp(prefix="..", dir=folder))
    old = data.resolve() if data.exists() else None
    for name, text in files.items():
        (new / name).write_text(text)
    (folder / "..data_tmp").symlink_to(new.name)
    (folder / "..data_tmp").replace(data)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if old:
        shutil.rmtree(old)


def cores(quantity: str) -> float:
    return int(quantity[:-1]) / 1000 if quantity.endswith("m") else int(quantity)
