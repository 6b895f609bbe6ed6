"""`spanwatch.litellm.Spanwatch`, for configurations that name it `spanwatch_guardrail.Spanwatch`."""

import sys
from pathlib import Path

# In a checkout, the package need not be installed.
sys.path.append(str(Path(__file__).resolve().parent / "../../python"))

from spanwatch.litellm import Spanwatch

__all__ = ["Spanwatch"]
