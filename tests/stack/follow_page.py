"""Runs a shell script from standard input beside an LLM on port 8000, as the manual assumes one."""

import subprocess
import sys

from chats import chunks
from upstream import scripted_upstream

with scripted_upstream(8000) as upstream:
    upstream.plays(chunks("The café has 40 seats. It opened in 1950."))
    sys.exit(subprocess.run(["bash", "-euxo", "pipefail", "-c", sys.stdin.read()]).returncode)
