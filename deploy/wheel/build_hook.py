"""Puts the binary into the wheel. It is built here, unless WHEEL_BINARY names one."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("WHEEL_BINARY") or self.compile()
        build_data["force_include"][binary] = "spanwatch_server/spanwatch"
        # The binary may need any symbol of the glibc that it was linked against.
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
        build_data["pure_python"] = False

    def compile(self) -> str:
        command = ["make", "binary", "CUDA=0", f"PYTHON={sys.executable}"]
        subprocess.run(command, cwd=self.root, check=True)
        return str(
            Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"), "release/spanwatch")
        )
