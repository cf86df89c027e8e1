"""Times a new Python process, and takes its peak memory."""

import os
import subprocess
import sys
import time


def launch(arguments: list[str], *, prints: bool = True) -> tuple[float, int]:
    """Seconds to the first byte of output, and the peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},  # spares transformers its requests
    ) as process:
        assert process.stdout.read(1) or not prints
        seconds = time.perf_counter() - start
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
