"""A server on loopback: its throughput under load, and its memory over many mixed requests."""

import asyncio
import random
import time
from collections import Counter
from statistics import median

import httpx
import psutil

from tests.serving import running

from .report import Setup, progress, ratio, table

CLIENTS, TOKENS, MIXED = 16, 128, 1000


def run(setup: Setup) -> dict[str, str]:
    with running("serve", "--model", setup.model, "--threads", setup.threads) as server:
        return asyncio.run(_measure(server.url, psutil.Process(server.pid), setup))


async def _measure(url: str, process: psutil.Process, setup: Setup) -> dict[str, str]:
    async with httpx.AsyncClient(base_url=url, timeout=300) as client:
        rows = []
        for stream in (False, True):
            one, many = [], []
            for _ in range(setup.rounds):
                one.append(await _throughput(client, 1, stream, setup))
                many.append(await _throughput(client, CLIENTS, stream, setup))
                progress(f"serving  {one[-1]:.0f} alone, {many[-1]:.0f} together")
            rates = (f"{median(one):.0f}", f"{median(many):.0f}", ratio(many, one))
            rows.append(["Streamed" if stream else "Whole", *rates])

        outcomes, sizes = Counter(), []
        for quarter in range(4):
            seeds = iter(range(quarter * MIXED // 4, (quarter + 1) * MIXED // 4))
            await asyncio.gather(*(_mixed(client, seeds, outcomes, setup) for _ in range(CLIENTS)))
            await _throughput(client, 1, False, setup)
            sizes.append(f"{process.memory_info().rss / 1e6:.0f}")
            progress(f"serving  {dict(outcomes)}  {sizes[-1]} MB")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    return {
        "serving": table(["Replies", "1 client", f"{CLIENTS} clients", "Ratio"], rows),
        "soak": table(
            [f"{MIXED:,} mixed requests", "Resident MB after each quarter"],
            [[counts, ", ".join(sizes)]],
        ),
    }


async def _throughput(client: httpx.AsyncClient, clients: int, stream: bool, setup: Setup) -> float:
    async def ask(number: int) -> None:
        prompt = setup.text[8 * number : 8 * number + 8]
        body = {"prompt": prompt, "max_tokens": TOKENS, "ignore_eos": True, "stream": stream}
        reply = await client.post(
            "/completions", json=body | {"stream_options": {"include_usage": True}}
        )
        assert f'"completion_tokens":{TOKENS}' in reply.text

    start = time.perf_counter()
    await asyncio.gather(*map(ask, range(clients)))
    return clients * TOKENS / (time.perf_counter() - start)


async def _mixed(client: httpx.AsyncClient, seeds, outcomes: Counter, setup: Setup) -> None:
    for seed in seeds:
        dice = random.Random(seed)
        good = {
            "prompt": setup.text[seed : seed + dice.randint(1, 24)],
            "max_tokens": dice.randint(0, 8),
        }
        endless = good | {"max_tokens": 900, "ignore_eos": True}
        edit = {
            "op": "scale",
            "tap": "blocks.3.attn.z",
            "head": 1,
            "factor": dice.choice([0, 1e38]),
        }
        request = dice.choice(
            [
                {"json": good},
                {"json": good | {"stream": True, "n": 2}},
                {"json": good | {"echo": True, "logprobs": 5}},
                {"json": good | {"edits": [edit]}},
                {"json": good | dice.choice([{"prompt": [-1]}, {"n": 999}, {"top_p": "x"}])},
                {"content": dice.choice([b'{"prompt": ', b"\xff\xfe", b" " * 3_000_000])},
                {"json": endless},
                {"json": endless | {"stream": True}},
            ]
        )
        patience = 0.2 if request.get("json", {}).get("ignore_eos") else None
        try:
            reply = await asyncio.wait_for(client.post("/completions", **request), patience)
            outcomes[f"with status {reply.status_code}"] += 1
        except TimeoutError:
            outcomes["abandoned"] += 1
