"""Every command of the README and the manual works, in the order in which its page gives it."""

import ast
import os
import shutil

import pytest
from safetensors.numpy import load_file

import feddet
from tests.docs.blocks import PAGES, ROOT, blocks_of
from tests.docs.reader import SMALL, TINY, follow, lay_out_stand_ins

pytestmark = pytest.mark.slow

TUTORIAL = "docs/tutorial.md"
RUNNABLE = [page for page in PAGES if any(block.is_run for block in blocks_of(page))]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Its folder. Nothing stands in here: the data and the model are the page's own."""
    folder = tmp_path_factory.mktemp("tutorial")
    follow(TUTORIAL, folder, small={})
    return folder


def test_the_tutorial_trains_three_invited_sites_and_exports_a_good_model(tutorial):
    results = feddet.results(tutorial / "runs/roads")
    assert results.rounds[-1].clients == ["client-1", "client-2", "client-3"]
    assert results.best_score.map50 > 0.9

    # The page ends by printing what Ultralytics finds in one image with the exported file.
    found = ast.literal_eval((tutorial / "printed.txt").read_text().splitlines()[-1])
    truth = (tutorial / "scenes/labels/val/val-00000.txt").read_text().splitlines()
    assert sorted(found) == sorted(["Truck", "Cyclist"][int(line[0])] for line in truth)


def test_the_readmes_site_joins_the_extended_run(tmp_path):
    lay_out_stand_ins(tmp_path)
    follow("README.md", tmp_path, SMALL)  # the default model, and so the default method

    rounds = feddet.results(tmp_path / "runs/first").rounds
    assert "depot" not in rounds[0].clients
    assert "depot" in rounds[-1].clients


def test_the_contributors_stage_is_one_file_and_one_line(tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "src/feddet", tmp_path / "src/feddet")
    (line,) = [block.text for block in blocks_of("CONTRIBUTING.md") if block.language == "text"]
    registry, start = package / "federation/registry.py", "SERVER_OPTIMIZERS = {\n"
    registry.write_text(registry.read_text().replace(start, start + line))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    lay_out_stand_ins(tmp_path)

    follow("CONTRIBUTING.md", tmp_path)

    state = load_file(tmp_path / "runs/adagrad/checkpoints/round-0002.carried")
    assert any("square/" in name and array.any() for name, array in state.items())


@pytest.mark.parametrize("page", sorted(set(RUNNABLE) - {TUTORIAL, "README.md", "CONTRIBUTING.md"}))
def test_a_page_runs(page, tmp_path, request):
    lay_out_stand_ins(tmp_path)
    uses_the_tutorials_model = "runs/roads" in (ROOT / page).read_text("utf-8")
    if uses_the_tutorials_model:
        (tmp_path / "runs").mkdir()
        (tmp_path / "runs/roads").symlink_to(request.getfixturevalue("tutorial") / "runs/roads")
    follow(page, tmp_path, {} if uses_the_tutorials_model else TINY)
