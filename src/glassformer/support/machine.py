"""How much of this machine the process may really use, inside a container too."""

import math
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Physical cores within the affinity mask, and no more than the container's CPU quota."""
    if sys.platform == "emscripten":
        return 1
    if hasattr(os, "sched_getaffinity"):
        # Two hardware threads of one core share its arithmetic units and its path to memory.
        topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cpus = os.sched_getaffinity(0)
        cores = len({_text(root / topology.format(cpu)) or cpu for cpu in cpus})
    else:
        cores = _fast_cores()
    for group in _control_groups(root, "cpu"):
        words = _text(group / "cpu.max").split() or [
            _text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):
            cores = min(cores, max(1, int(words[0]) // int(words[1])))
    return cores


def available_memory(root: Path = Path("/")) -> float:
    """Bytes that can be allocated without swapping; infinite where the system does not say."""
    if sys.platform == "emscripten":
        return 1e9  # a browser does not say, and ends a tab that takes much more
    if sys.platform != "linux":
        import psutil

        return psutil.virtual_memory().available
    available = _table(root / "proc/meminfo").get("MemAvailable:", math.inf) * 1024
    for group in _control_groups(root, "memory"):
        limit = _text(group / "memory.max") or _text(group / "memory.limit_in_bytes")
        if limit.isdigit():
            use = _table(group / "memory.stat")  # cached files can be dropped, so they don't count
            available = min(available, int(limit) - use.get("anon", use.get("total_rss", 0)))
    return available


@cache
def _fast_cores() -> int:
    """On Windows and macOS: physical cores, less those that are masked or are built to save power."""
    import subprocess

    import psutil

    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "win32":  # which numbers a core's hardware threads one after the other
        threads_per_core = max(1, (psutil.cpu_count(logical=True) or cores) // cores)
        allowed = {cpu // threads_per_core for cpu in psutil.Process().cpu_affinity()}
        return min(cores, len(allowed) or cores)
    if sys.platform == "darwin":  # older Macs have one kind of core, and list no levels
        facts = subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True).stdout
        levels = re.findall(r"^hw\.perflevel(\d+)\.physicalcpu: (\d+)$", facts, re.MULTILINE)
        slow = re.findall(r"^hw\.perflevel(\d+)\.name: Efficiency$", facts, re.MULTILINE)
        # Before levels had names, the second was the slow one.
        slow = slow if "hw.perflevel0.name" in facts else ["1"]
        return sum(int(count) for level, count in levels if level not in slow) or cores
    return cores


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, any of which may set a limit; versions 1 and 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace").strip()
    except OSError:
        return ""
