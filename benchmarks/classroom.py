"""Thirty students ask a shared explorer at once, beside the sum of their forward passes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import islice
from statistics import median
from urllib.parse import urlsplit

import glassformer as gf
from tests.serving import running

from .explorer import bare_pass, peak_memory, texts_of
from .report import Setup, progress, ratio, table

STUDENTS, TOKENS = 30, 20
CASES = {  # the view, and whether someone else has just sent 1,024 tokens
    "The map": ({"page": "map"}, False),
    "Stop 11": ({"stop": 11}, False),
    "The map, during a 1,024-token prompt": ({"page": "map"}, True),
}


def run(setup: Setup) -> dict[str, str]:
    model, rows = gf.load(setup.model, threads=setup.threads), []
    short, long = (texts_of(model, setup.text, length) for length in (TOKENS, 1024))
    flags = ("--host", "127.0.0.1", "--model", setup.model, "--threads", setup.threads)
    with (
        running("explore", "--no-browser", *flags) as server,
        ThreadPoolExecutor(STUDENTS + 1) as students,
    ):
        ask = partial(_ask, server.url)
        bare_pass(model, "The first pass reads the weights from disk")
        ask({"prompt": "and so does the server's", "page": "map"})
        for name, (view, is_busy) in CASES.items():
            progress(f"classroom  {name}")
            passes, answers = [], []
            for _ in range(setup.rounds):
                prompts = list(islice(short, STUDENTS))
                assert len(set(prompts)) == STUDENTS
                passes.append(sum(bare_pass(model, prompt) for prompt in prompts) / 1000)
                if is_busy:
                    slow = students.submit(ask, view | {"prompt": next(long)})
                    time.sleep(0.3)  # so that it has begun
                start = time.perf_counter()
                list(students.map(ask, [view | {"prompt": prompt} for prompt in prompts]))
                answers.append(time.perf_counter() - start)
                if is_busy:
                    slow.result()
            times = [f"{median(seconds):.2f} s" for seconds in (passes, answers)]
            peak = f"{peak_memory(server.pid) / 1e6:,.0f} MB"
            rows.append([name, *times, ratio(answers, passes), peak])
    header = ["View", "Sum of passes", "All answered", "Ratio", "Server's peak"]
    return {"classroom": table(header, rows)}


def _ask(url: str, view: dict[str, object]) -> None:
    """With the lightest client there is, because these students share the server's cores."""
    address, headers = urlsplit(url), {"Content-Type": "application/json"}
    with closing(HTTPConnection(address.netloc, timeout=120)) as connection:
        connection.request("POST", f"{address.path}api/view", json.dumps(view), headers)
        reply = connection.getresponse()
        body = reply.read()
    assert reply.status == 200, body
