"""The most memory that this process has held."""

import re
import sys
from pathlib import Path

import psutil


def peak_gigabytes() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    if sys.platform == "linux":  # Here `getrusage` counts the peak of the parent process too.
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kibibytes) / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
