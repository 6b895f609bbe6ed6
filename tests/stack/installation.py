"""The wheels, built around the binary under test, and an environment to install them in."""

import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from processes import BINARY, LIBTORCH, ROOT


def build_wheels(folder):
    subprocess.run(["strip", BINARY, "-o", folder / "binary"], check=True)
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    variables = os.environ | {"WHEEL_BINARY": str(folder / "binary")}
    subprocess.run([*command, "-w", folder, ROOT, ROOT / "python"], env=variables, check=True)


@dataclass
class Environment:
    """A new virtual environment. In place of downloads, it sees the tests' own packages."""

    folder: Path

    def __post_init__(self):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.folder], check=True)
        (self.packages,) = self.folder.glob("lib/*/site-packages")
        (self.packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
        for name in ["pip", "litellm"]:
            _, program = Path(sys.executable).with_name(name).read_text().split("\n", 1)
            (self.folder / "bin" / name).write_text(f"#!{self.folder}/bin/python\n{program}")
            (self.folder / "bin" / name).chmod(0o755)
        prefixes = "HF_", "OMP_", "XDG_"
        inherited = {key: value for key, value in os.environ.items() if key.startswith(prefixes)}
        self.variables = inherited | {
            "HOME": str(Path.home()),
            "PATH": str(self.folder / "bin"),
            "PIP_NO_DEPS": "1",
            "PIP_NO_INDEX": "1",
        }

    def add_torch(self, version="2.11.0"):
        for name in ["torch", "nvidia"]:
            (self.packages / name).symlink_to(LIBTORCH.resolve().with_name(name))
        (metadata := self.packages / f"torch-{version}.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")

    def run(self, *command, **variables):
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": self.folder}
        return subprocess.run(command, env=self.variables | variables, **options)
