import json
import os
import signal
import subprocess
import sys

import pytest

import glassformer as gf

from ..conftest import command, needs_native, posix

PROMPT = "Canadians are friendly and"


def test_generate_is_the_library(gpt2):
    settings = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0.01, "seed": 1}
    settings |= {"repetition_penalty": 1.2, "max_tokens": 12}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    expected = PROMPT + gpt2.generate(PROMPT, **settings).text + "\n"
    assert command("generate", PROMPT, *flags).stdout == expected
    assert command("generate", PROMPT, *flags, "--no-cache").stdout == expected


def test_a_prompt_from_an_argument_a_file_or_standard_input(folder, tmp_path):
    (tmp_path / "p.txt").write_bytes("café\r\n".encode("utf-16"))
    shared = ("generate", "--model", folder, "--seed", 1, "--json")
    results = [
        command(*shared, "café"),
        command(*shared, "--file", tmp_path / "p.txt"),
        command(*shared, stdin="café\n".encode()),
    ]
    assert len({result.stdout for result in results}) == 1
    assert json.loads(results[0].stdout)["prompt"] == "café"


def test_a_file_of_prompts(folder):
    arguments = ("generate", "-m", folder, "--prompts", "-", "--samples", 2, "--seed", 1, "--json")
    lines = command(*arguments, stdin=b"one\r\n\r\ntwo\r\n").stdout.splitlines()
    expected = gf.load(folder).generate_many(["one", "one", "two", "two"], seed=1)
    assert [json.loads(line)["ids"] for line in lines] == [c.ids for c in expected]


def test_warnings_go_to_standard_error(folder):
    result = command("generate", "a ", "-m", folder, "-n", 200, "--ignore-eos")
    assert result.stdout.startswith("a ")
    assert "ends in a space" in result.stderr
    assert "end of the model's context, 80 tokens" in result.stderr


def test_next_shows_true_probabilities_and_the_rest():
    rows = [line.split() for line in command("next", PROMPT, "--top", 2).stdout.splitlines()]
    assert rows[1][:3] == ["␣friendly", "8030", "5.62%"]
    assert rows[3] == ["the", "other", "50,255", "88.79%"]
    result = json.loads(command("next", PROMPT, "--top", 2, "--json").stdout)
    assert result["rest"] == pytest.approx(1 - 0.05624 - 0.05583, abs=1e-4)


def test_tokens_needs_no_weights(folder, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes())
    listing = command("tokens", "Canadians [red]", "-m", "gpt2", "--tokenizer", tmp_path).stdout
    assert "6090 324 1547" in listing
    assert "from a vocabulary of 263" in listing
    result = command("tokens", "a", "--tokenizer", tmp_path / "tokenizer.json", "--json")
    assert json.loads(result.stdout)["tokens"] == [
        {"id": 64, "text": "a", "bytes": [97], "start": 0, "end": 1}
    ]
    assert command("tokens", "--decode", "[6090, 324 1547]").stdout == "Canadians\n"


@needs_native
@pytest.mark.slow
def test_bench(folder):
    result = json.loads(command("bench", "-m", folder, "--repeats", 1, "--json").stdout)
    assert [job["name"].split()[0] for job in result["jobs"]] == ["Decode"] * 2 + [
        "Prefill",
        "Score",
    ]
    assert all(job["tokens_per_second"] > 0 and job["limit"] > 0 for job in result["jobs"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["generate", "a", "--temperature", "-1"], 1, "temperature must be"),
        (["generate", "a", "--temperature", "nan"], 1, "temperature must be"),
        (["generate", "z" * 81], 1, "81 tokens"),
        (["generate", "a", "--file", "b"], 2, "not both"),
        (["generate", "--file", "nowhere.txt"], 1, "nowhere.txt: No such file"),
        (["generate", "--prompts", "-"], 1, "has no prompts"),
        (["next", "a", "--precision", "int4"], 2, "int8"),
        (["next", "a", "--edit", "zero"], 1, "is not an edit"),
        (["tokens", "--decode", "1 x"], 1, "'x' is not an id"),
        (["tokens", "--decode", "999"], 1, "0 to 262"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_mistakes(folder, arguments, status, message):
    result = command(*arguments, "--model", folder)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize("ending", [pytest.param("interrupt", marks=posix), "close"])
def test_ending_early_is_clean(folder, ending):
    endless = ["generate", "a", "-m", folder, "-n", "9999999", "--slide", "--ignore-eos"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if ending == "interrupt":
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, "-m", "glassformer", *endless], **pipes) as p:
        assert len(p.stdout.read(50)) == 50
        if ending == "interrupt":
            p.send_signal(signal.SIGINT)
            p.stdout.read()
        p.stdout.close()
        assert p.wait(30) == (130 if ending == "interrupt" else 141)
        assert all(b"NumPy" in line for line in p.stderr.read().strip().splitlines())


@posix
def test_text_cannot_command_the_terminal(folder):
    screen, terminal = os.openpty()
    arguments = ["generate", "a\x1b[2J", "-m", folder, "-n", "0"]
    subprocess.run([sys.executable, "-m", "glassformer", *arguments], stdout=terminal, check=True)
    assert os.read(screen, 100).startswith(b"a\\x1b[2J")
    os.close(screen)
    os.close(terminal)


def test_an_error_in_a_file_of_prompts_names_its_line(folder, tmp_path):
    (tmp_path / "p.txt").write_text("in the\n\nhall\n" + "x" * 81)
    arguments = ("generate", "-m", folder, "--prompts", tmp_path / "p.txt", "--samples", 2)
    assert "p.txt, line 4: The prompt has 81 tokens" in command(*arguments).stderr
    edit = ("--truncate", "--edit", "zero embed pos=-4")
    assert "p.txt, line 1: pos -4 is out of range" in command(*arguments, *edit).stderr
