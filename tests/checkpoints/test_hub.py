"""What is fetched from the hub, which a folder stands in for."""

import shutil

import huggingface_hub
import pytest

import glassformer as gf

from .. import tiny

NAME, COMMIT = "some/model", "0" * 40


class Hub:
    def __init__(self, root):
        self.remote = tiny.write(root / "remote", tiny.TEMPLATE)
        self.cache, self.requests = root / "cache", []
        self.snapshot = self.cache / "models--some--model" / "snapshots" / COMMIT

    def list(self, name, revision=None):
        self.requests.append("list")
        return [path.name for path in self.remote.iterdir()]

    def download(self, name, file, **options):
        self.requests.append(file)
        refs = self.snapshot.parent.parent / "refs"
        for folder in (self.snapshot, refs):
            folder.mkdir(parents=True, exist_ok=True)
        (refs / "main").write_text(COMMIT)
        return shutil.copy(self.remote / file, self.snapshot)

    def fill_partly(self):
        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            self.download(NAME, file)
        self.requests.clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.list)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


def test_a_partly_filled_cache_is_completed_once(hub):
    hub.fill_partly()
    assert gf.load(NAME).chat_prompt([{"role": "user", "content": "a"}])
    assert set(hub.requests) == {"list", "tokenizer_config.json"}
    hub.requests.clear()
    gf.load(NAME)
    assert hub.requests == []


def test_offline_nothing_is_asked(hub, monkeypatch):
    hub.fill_partly()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    gf.load(NAME)
    assert hub.requests == []


def test_a_name_may_carry_its_revision(hub):
    model = gf.load(f"{NAME}@main")
    assert (model.name, model.revision) == (f"{NAME}@main", gf.load(NAME).revision)
    assert model._origin.location == NAME  # from which a pickle of it is loaded again
    with pytest.raises(gf.CheckpointError, match="names its revision"):
        gf.load(f"{NAME}@main", revision="step1")
