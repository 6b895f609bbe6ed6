"""Each file that `make release` has written into dist/ is installed and used."""

import json
import os
import subprocess
import sys
from pathlib import Path

DIST = Path(__file__).parents[2] / "dist"
CHECK = "check", "--context", "It opened in 1931.", "--answer", "It opened in 1947."


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=1200, **options)


def only(pattern):
    (path,) = DIST.glob(pattern)
    return path


def assert_flags_the_year(*program, **options):
    report = json.loads(output(*program, *CHECK, **options))
    assert [span["text"] for span in report["spans"]] == ["1947"]


def install(folder, wheel):
    """Gives the variables of a new environment with nothing else on its path."""
    output(sys.executable, "-m", "venv", folder)
    output(folder / "bin/pip", "install", wheel)
    return os.environ | {"PATH": str(folder / "bin"), "PYTHONPATH": "", "LD_LIBRARY_PATH": ""}


def test_the_checksums_cover_every_file():
    checked = output("sha256sum", "--check", "SHA256SUMS", cwd=DIST).splitlines()
    assert len(checked) == len(list(DIST.iterdir())) - 1


def test_the_wheel(tmp_path):
    variables = install(tmp_path, only("spanwatch-*.whl"))
    assert_flags_the_year("spanwatch", env=variables, cwd=tmp_path)
    (binary,) = tmp_path.glob("lib/*/site-packages/spanwatch_server/spanwatch")
    assert "runpath: [$ORIGIN/../lib/spanwatch/torch/lib]" in output("readelf", "-d", binary)


def test_the_clients_wheel_brings_no_torch(tmp_path):
    variables = install(tmp_path, only("spanwatch_client-*.whl"))
    output("python", "-c", "import spanwatch; spanwatch.Client()", env=variables, cwd=tmp_path)
    assert "torch" not in output("pip", "list", env=variables)


def test_the_tarball(tmp_path):
    output("tar", "--extract", "--strip-components=1", "--file", only("*.tar.gz"), cwd=tmp_path)
    assert_flags_the_year(tmp_path / "bin/spanwatch")


def test_the_image_with_no_network_and_a_read_only_root():
    limits = ["--rm", "--read-only", "--network=none", "--cap-drop=all"]
    # Podman's defaults may be more than a container that it runs in is allowed.
    limits += ["--ulimit=nofile=1024", "--ulimit=nproc=1024"]
    assert_flags_the_year("podman", "run", *limits, f"oci-archive:{only('*.oci.tar')}")


def test_the_chart_names_this_version():
    version = only("spanwatch-*.whl").name.split("-")[1]
    assert f":{version}" in output("helm", "template", only("*.tgz"), "--set=image.repository=x")


def test_the_sbom_has_the_crates_and_libtorch():
    names = {it["name"] for it in json.loads(only("*.cdx.json").read_text())["components"]}
    assert names >= {"tonic", "tch", "torch", "nvidia-cuda-runtime"}
