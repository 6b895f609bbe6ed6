"""A stand-in for a container engine: deploy/Dockerfile's last stage, run by bubblewrap."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from processes import ROOT

PREFIX = "/opt/spanwatch"
# What the base image has. The sandbox shows nothing else of this machine: no shell, no /tmp, and
# not the libtorch that the binary was built against.
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
LOADER = "/lib64/ld-linux-x86-64.so.2"
LIBRARIES = [
    *("libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
    *("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"),
]


def instructions(keyword):
    """The arguments of each such instruction in the last stage."""
    stage = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ").split("\nFROM ")[-1]
    return re.findall(rf"^{keyword} (.*)", stage, re.MULTILINE)


def image_environment():
    return dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))


def command(stage, arguments=None, environment=None, network=False):
    """Like `docker run --read-only`, for an image that is copied from the folder `stage`."""
    (user,), (entrypoint,), (default,) = map(instructions, ["USER", "ENTRYPOINT", "CMD"])
    uid, gid = user.split(":")

    mounts = {path: path for path in [CERTIFICATES, LOADER, *_system_libraries(), "/sys"]}
    for line in instructions("COPY"):
        _, source, target = line.split()
        mounts[target] = stage / Path(source).relative_to("/stage")
    variables = {"SSL_CERT_FILE": CERTIFICATES} | image_environment() | (environment or {})

    # A user namespace only renames its maker, so root would still own the files in it.
    drop_root = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
    return [
        *(drop_root if os.geteuid() == 0 else []),
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--as-pid-1", "--die-with-parent", "--uid", uid, "--gid", gid),
        *(["--share-net"] if network else []),
        *(part for target, source in mounts.items() for part in ("--ro-bind", source, target)),
        *("--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir", "/", "--clearenv"),
        *(part for pair in variables.items() for part in ("--setenv", *pair)),
        *json.loads(entrypoint),
        *(arguments or json.loads(default)),
    ]


def entrypoint_pid(process):
    """The entrypoint's process id, as this machine sees it."""
    pid = process.popen.pid
    return int(process.until(Path(f"/proc/{pid}/task/{pid}/children").read_text))


def _system_libraries():
    listing = subprocess.check_output(["/sbin/ldconfig", "--print-cache"], text=True)
    paths = dict(re.findall(r"(\S+) \(libc6,x86-64.*\) => (\S+)", listing))
    return [paths[name] for name in LIBRARIES]
