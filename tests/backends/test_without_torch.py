from ..conftest import python

BLOCKED = "import sys; sys.modules['torch'] = None; from glassformer.cli import main; main()"


def test_asking_for_torch_says_what_to_install(folder, tmp_path):
    for arguments in (
        ["next", "a", "-m", folder, "--backend", "torch"],
        ["train", __file__, "-o", tmp_path, "--backend", "torch"],
    ):
        result = python("-c", BLOCKED, *arguments)
        assert (result.returncode, result.stderr.endswith('pip install ".[torch]"\n')) == (1, True)


def test_nothing_else_imports_it(folder):
    code = (
        "import sys, glassformer as g; g.load(sys.argv[1]).next('a'); print('torch' in sys.modules)"
    )
    assert python("-c", code, folder).stdout == "False\n"
