"""The two wheels, installed outside the checkout with no compiler on the path."""

import email
import re
import zipfile

import pytest
from installation import Environment
from processes import ROOT


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def install(environment, wheels, name):
    result = environment.run("pip", "install", *wheels.glob(f"{name}-*.whl"))
    assert result.returncode == 0, result.stderr


def requirements(wheels, name):
    (path,) = wheels.glob(f"{name}-*.whl")
    with zipfile.ZipFile(path) as wheel:
        assert "spanwatch/py.typed" in wheel.namelist()
        (metadata,) = (it for it in wheel.namelist() if it.endswith("METADATA"))
        return set(email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist"))


def test_they_differ_only_by_the_torch_that_the_binary_is_built_against(wheels):
    (torch,) = re.findall(r"\nTORCH := (.*)", (ROOT / "Makefile").read_text())
    assert requirements(wheels, "spanwatch") ^ requirements(wheels, "spanwatch_client") == {torch}


@pytest.mark.parametrize("version", ["2.11.0", "2.11.0+cpu"])
def test_the_binary_loads_that_environments_libtorch(environment, wheels, version):
    install(environment, wheels, "spanwatch")
    environment.add_torch(version)
    result = environment.run("spanwatch", "--version", LD_DEBUG="libs")
    assert result.stdout.startswith("spanwatch ")
    assert f"calling init: {environment.packages}/torch/lib/libtorch_cpu.so" in result.stderr
    program = "import spanwatch, sys; print('torch' in sys.modules)"
    assert environment.run("python", "-c", program).stdout == "False\n"


@pytest.mark.parametrize("version", [None, "2.12.0"])
def test_a_missing_or_other_torch_gets_its_remedy(environment, wheels, version):
    install(environment, wheels, "spanwatch")
    if version:
        environment.add_torch(version)
    result = environment.run("spanwatch", "--version")
    assert result.returncode == 1 and f"has {version or 'none'}" in result.stderr
    assert "pip install torch==2.11.0" in result.stderr


def test_the_client_alone_calls_a_server_but_starts_none(environment, wheels, server):
    install(environment, wheels, "spanwatch_client")
    program = f"""
import spanwatch
client = spanwatch.Client("127.0.0.1:{server.grpc_port}")
print(client.check("It opened in 1947.", context="It opened in 1931.").spans[0].text)
spanwatch.local()
"""
    result = environment.run("python", "-c", program)
    assert result.stdout == "1947\n" and "install the wheel spanwatch" in result.stderr
