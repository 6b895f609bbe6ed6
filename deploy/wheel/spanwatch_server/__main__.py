"""Replaces this process with the binary, once libtorch has been found. It imports no torch."""

import os
import sys
from importlib import metadata, util
from pathlib import Path

# libtorch has no stable C++ interface, so no other release will do.
TORCH = "2.11.0"


def main() -> None:
    libraries = [str(libtorch()), os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))}
    os.execve(Path(__file__).with_name("spanwatch"), ["spanwatch", *sys.argv[1:]], environment)


def libtorch() -> Path:
    remedy = f"run: {sys.executable} -m pip install torch=={TORCH}"
    package = util.find_spec("torch")
    if package is None or package.origin is None:
        sys.exit(f"error: spanwatch needs torch {TORCH}, and this environment has none; {remedy}")
    # A suffix such as +cpu names only the build.
    if (version := metadata.version("torch")).partition("+")[0] != TORCH:
        sys.exit(
            f"error: spanwatch needs torch {TORCH}, but this environment has {version}; "
            f"give spanwatch an environment of its own, or {remedy}"
        )
    return Path(package.origin).with_name("lib")


if __name__ == "__main__":
    main()
