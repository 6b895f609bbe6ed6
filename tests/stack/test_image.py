"""The image's tree, staged by the Dockerfile's scripts and run as a container would run it."""

import json
import os
import re
import signal
import stat
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import container
import pytest
import yaml
from container import PREFIX
from mock_hub import running_hub
from processes import BINARY, LIBTORCH, ROOT, free_port, running, status

DEPLOY = ROOT / "deploy"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def stage():
    # pytest would keep its own temporary folders, and this one is large.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        # The builder's umask must not reach the image.
        options = {"umask": 0o077, "env": os.environ | {"CUDA": "0"}}
        output(DEPLOY / "image/stage-program.sh", BINARY, LIBTORCH, folder, **options)
        output(DEPLOY / "image/stage-model.sh", folder, **options)
        yield Path(folder)


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


def loaded_libraries(pid):
    return set(re.findall(r"/\S+\.so\S*", Path(f"/proc/{pid}/maps").read_text()))


def test_it_serves_from_its_own_files_and_exits_cleanly(stage, hub):
    grpc, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    environment = {
        "HF_ENDPOINT": hub.url,
        "SPANWATCH_LISTEN": grpc,
        "SPANWATCH_HTTP_LISTEN": http,
        "SPANWATCH_ADMIN_LISTEN": "off",
    }
    with running(container.command(stage, environment=environment, network=True)) as server:
        server.until(lambda: status(f"http://{http}/readyz") == 200)
        pid = container.entrypoint_pid(server)
        assert Path(f"/proc/{pid}").stat().st_uid != 0

        text = "--context", "It opened in 1931.", "--answer", "It opened in 1947."
        report = json.loads(output(BINARY, "check", "--server", grpc, *text))
        assert [span["text"] for span in report["spans"]] == ["1947"]

        # Each staged library is in use, and no other copy of one is.
        files = [path for path in (stage / "lib").rglob("*") if path.is_file()]
        loaded = {path for path in loaded_libraries(pid) if path.startswith(PREFIX)}
        assert loaded == {f"{PREFIX}/{path.relative_to(stage)}" for path in files}
        assert f"{PREFIX}/lib/spanwatch/torch/lib/libtorch_cpu.so" in loaded

        # As process 1, it gets only the signals that it handles.
        os.kill(pid, signal.SIGTERM)
        assert server.popen.wait(60) == 0, server.log()
    assert hub.asked == []


def test_it_listens_on_every_address_but_keeps_admin_on_loopback(stage):
    with running(container.command(stage)) as server:
        sockets = Path(f"/proc/{container.entrypoint_pid(server)}/net/tcp")
        anywhere, loopback = "00000000", "0100007F"
        expected = {(anywhere, 50051), (anywhere, 9090), (loopback, 50052)}

        def listeners():
            found = re.findall(r"(\w{8}):(\w{4}) 00000000:0000 0A", sockets.read_text())
            return {(address, int(port, 16)) for address, port in found}

        server.until(lambda: listeners() == expected)
    assert container.instructions("EXPOSE") == ["50051 9090"]


def test_the_base_folder_spares_a_download_when_the_cache_is_elsewhere(stage, hub):
    def fetch(*flags):
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "/dev/shm"}
        return run(*container.command(stage, ["fetch", *flags], environment, network=True))

    with_folder = fetch("--base-model", f"{PREFIX}/base")
    assert (with_folder.returncode, hub.asked) == (0, []), with_folder.stderr
    assert fetch().returncode == 1
    assert "xlm-roberta-base" in hub.asked[0]


def test_the_base_folder_is_relative_links_to_all_of_the_cache(stage):
    links = list((stage / "base").iterdir())
    assert not any(link.readlink().is_absolute() for link in links)
    cached = {path.resolve() for path in (stage / "hub").rglob("*") if path.is_file()}
    assert {link.resolve() for link in links} == cached


def test_any_user_can_read_the_tree_and_none_but_its_owner_can_write(stage):
    for path in stage.rglob("*"):
        expected = 0o755 if path.is_dir() or path.parent.name == "bin" else 0o644
        assert stat.S_IMODE(path.stat().st_mode) == expected, path


def test_the_dockerfile_copies_all_of_the_tree_with_its_licences(stage):
    copies = {tuple(line.split()[1:]) for line in container.instructions("COPY")}
    assert copies == {(f"/stage/{part.name}", f"{PREFIX}/{part.name}") for part in stage.iterdir()}
    licensed = {path.name.split("-")[0] for path in (stage / "share/licenses").iterdir()}
    assert licensed >= {"spanwatch", "torch", "nvidia_cuda_cupti", "nvidia_cuda_runtime"}


def test_staging_for_cuda_names_the_libraries_that_are_missing(tmp_path):
    # This machine may have all of NVIDIA's libraries, so keep only those of a CPU's set.
    for pattern in "torch/lib/*.so*", "nvidia/*/lib/libcudart.*", "nvidia/*/lib/libcupti.*":
        for library in LIBTORCH.parent.glob(pattern):
            link = tmp_path / library.relative_to(LIBTORCH.parent)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(library.resolve())
    script, destination = DEPLOY / "image/stage-program.sh", tmp_path / "stage"
    result = run(script, BINARY, tmp_path / "torch", destination, env=os.environ | {"CUDA": "1"})
    assert result.returncode == 1
    assert re.search(r"libtorch_cuda.so needs .*libcu.*make libtorch CUDA=1", result.stderr)
    assert not destination.exists()


@pytest.fixture(scope="module")
def services():
    config = output("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(config)["services"]


def test_compose_publishes_only_on_loopback(services):
    ports = [port for service in services.values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_compose_connects_its_services(services):
    build = services["spanwatch"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    mounts = {each["target"]: Path(each["source"]) for each in volumes if each["type"] == "bind"}

    def is_served(address):
        host, port = address.split(":")
        return int(port) in [port["target"] for port in services[host]["ports"]]

    def provisioned(kind):
        (file,) = mounts[f"/etc/grafana/provisioning/{kind}"].iterdir()
        return yaml.safe_load(file.read_text())

    prometheus = yaml.safe_load(mounts["/etc/prometheus/prometheus.yml"].read_text())
    (rules,), (job,) = prometheus["rule_files"], prometheus["scrape_configs"]
    assert mounts[f"/etc/prometheus/{rules}"].samefile(DEPLOY / "prometheus/alerts.yaml")
    assert is_served(job["static_configs"][0]["targets"][0])

    (source,) = provisioned("datasources")["datasources"]
    assert is_served(urlsplit(source["url"]).netloc)
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    (provider,) = provisioned("dashboards")["providers"]
    dashboard = mounts[f"{provider['options']['path']}/spanwatch.json"]
    assert dashboard.samefile(DEPLOY / "grafana/dashboard.json")


@pytest.mark.parametrize(("name", "command"), [("ci", ".ci/run"), ("release", "make release")])
def test_a_workflow_passes_actionlint_and_calls_the_same_script_as_everyone(name, command):
    path = ROOT / f".github/workflows/{name}.yaml"
    assert output("actionlint", path) == ""
    jobs = yaml.safe_load(path.read_text())["jobs"]
    steps = [step for job in jobs.values() for step in job["steps"]]
    assert any(command in step.get("run", "") for step in steps)
    # A tag can be moved to other code.
    assert all(re.search(r"@[0-9a-f]{40}$", step["uses"]) for step in steps if "uses" in step)
