import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from glassformer import InputError
from glassformer.backends import open_backend
from glassformer.support.machine import available_memory, usable_cores

from ..conftest import needs_native, python

linux = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


def test_threads_share_a_model(model):
    def work(seed):
        return model.generate(f"{seed} <|endoftext|>", seed=seed, special=seed % 2 == 0)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == [work(seed) for seed in range(24)]


@needs_native
@linux
def test_the_pool_survives_a_fork_in_the_middle_of_a_job(folder):
    script = """
import os, sys, threading, glassformer as gf
model, ids = gf.load(sys.argv[1], threads=3), list(range(70))
expected, done = model.logits(ids), threading.Event()
drawn = model.generate(ids[:3], seed=1).ids
def work():
    while not done.is_set():
        model.logits(ids)
        model.generate(ids[:3])
threading.Thread(target=work).start()
statuses = []
for _ in range(20):
    if (child := os.fork()) == 0:
        same = (model.logits(ids) == expected).all()
        same = same and model.generate(ids[:3], seed=1).ids == drawn
        os._exit(0 if same and len(os.listdir("/proc/self/task")) >= 3 else 1)
    statuses.append(os.waitpid(child, 0)[1])
done.set()
print(set(statuses))
"""
    assert python("-c", script, folder).stdout == "{0}\n"


@needs_native
@linux
def test_idle_workers_sleep(folder):
    script = """
import os, sys, time, pathlib, glassformer as gf
before = set(os.listdir("/proc/self/task"))
model = gf.load(sys.argv[1], threads=3)
model.logits(list(range(70)))
workers = set(os.listdir("/proc/self/task")) - before
def states():
    return [pathlib.Path(f"/proc/self/task/{w}/stat").read_text().split()[2] for w in workers]
while set(states()) != {"S"}:
    time.sleep(0.01)
print(len(workers))
"""
    assert python("-c", script, folder, timeout=30).stdout == "2\n"


@needs_native
def test_kernels_release_the_gil():
    script = """
import sys, threading, numpy as np
from glassformer.backends import _kernels
sys.setswitchinterval(1000)  # from here on, another thread runs only if this one lets go
cpu, x, go, ran = _kernels.Cpu("baseline", 1), np.ones((500, 500), "f"), threading.Lock(), []
go.acquire()
threading.Thread(target=lambda: ran.append(go.acquire())).start()
go.release()
while not ran:
    cpu.softmax(x, False)
"""
    assert python("-c", script, timeout=30).returncode == 0


@needs_native
@linux
def test_the_default_follows_affinity(folder):
    script = """
import os, sys, glassformer as gf
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(gf.load(sys.argv[1]).threads)
"""
    assert python("-c", script, folder).stdout == "1\n"


@needs_native
def test_the_environment_sets_the_threads(monkeypatch):
    monkeypatch.setattr("glassformer.backends.usable_cores", lambda: 8)
    for value, threads in [("3", 3), ("2,1", 2), ("64", 8), ("0", 8), ("many", 8)]:
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert open_backend().threads == threads
    monkeypatch.setenv("GLASSFORMER_THREADS", "12")
    assert (open_backend().threads, open_backend(threads=1).threads) == (12, 1)
    monkeypatch.setenv("GLASSFORMER_THREADS", "many")
    with pytest.raises(InputError, match="GLASSFORMER_THREADS must be a whole number"):
        open_backend()


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_container_quotas(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    files |= {siblings.format(cpu): f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)}
    assert usable_cores(lay_out(tmp_path, files | {"proc/self/cgroup": groups})) == cores


@linux
def test_a_container_memory_limit(tmp_path):
    lay_out(tmp_path, {"proc/meminfo": "MemAvailable: 900 kB", "proc/self/cgroup": "0::/"})
    assert available_memory(tmp_path) == 900 * 1024
    lay_out(
        tmp_path / "sys/fs/cgroup", {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000"}
    )
    assert available_memory(tmp_path) == 4000
