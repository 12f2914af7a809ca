"""Every command of the README and the manual works, in the order in which its page gives it."""

import ast
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.numpy import load_file

import feddet
from tests.docs.blocks import PAGES, ROOT, blocks_of
from tests.docs.reader import SHORT, TINY, follow, lay_out_stand_ins

pytestmark = pytest.mark.slow

TUTORIAL, ITS_RUN = "docs/tutorial.md", "runs/roads"
RUNNABLE = [page for page in PAGES if any(block.is_run for block in blocks_of(page))]


def needs_the_tutorial(page):
    return page != TUTORIAL and ITS_RUN in (ROOT / page).read_text("utf-8")


def add_the_contributors_line(folder):
    """In a copy of the package, which the page's commands then import."""
    package = shutil.copytree(ROOT / "src/feddet", folder / "src/feddet")
    (line,) = [block.text for block in blocks_of("CONTRIBUTING.md") if block.language == "text"]
    registry, start = package / "federation/registry.py", "SERVER_OPTIMIZERS = {\n"
    registry.write_text(registry.read_text().replace(start, start + line))


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """From a page to its folder, once it has run. Two run at a time, since most use one core."""

    def read(page, folder):
        if page == TUTORIAL:  # nothing stands in here: the data and the model are the page's own
            return follow(page, folder, {})
        lay_out_stand_ins(folder)
        if page == "CONTRIBUTING.md":
            add_the_contributors_line(folder)
        if needs_the_tutorial(page):
            shutil.copytree(futures[TUTORIAL].result() / ITS_RUN, folder / ITS_RUN)
            return follow(page, folder, {})
        # The README keeps the default model.
        return follow(page, folder, SHORT if page == "README.md" else TINY)

    futures, pool = {}, ThreadPoolExecutor(2)
    for page in sorted(RUNNABLE, key=lambda page: (page != TUTORIAL, needs_the_tutorial(page))):
        futures[page] = pool.submit(read, page, tmp_path_factory.mktemp((ROOT / page).stem))
    yield lambda page: futures[page].result()
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("page", RUNNABLE)
def test_every_command_of_a_page_succeeds(page, followed):
    assert "Traceback" not in (followed(page) / "printed.txt").read_text()


def test_the_tutorial_trains_three_invited_sites_and_exports_a_good_model(followed):
    folder = followed(TUTORIAL)
    results = feddet.results(folder / ITS_RUN)
    assert results.rounds[-1].clients == ["client-1", "client-2", "client-3"]
    assert results.best_score.map50 > 0.9

    # The page ends by printing what Ultralytics finds in one image with the exported file.
    found = ast.literal_eval((folder / "printed.txt").read_text().splitlines()[-1])
    truth = (folder / "scenes/labels/val/val-00000.txt").read_text().splitlines()
    assert sorted(found) == sorted(["Truck", "Cyclist"][int(line[0])] for line in truth)


def test_the_readmes_site_joins_the_extended_run(followed):
    rounds = feddet.results(followed("README.md") / "runs/first").rounds
    assert "depot" not in rounds[0].clients
    assert "depot" in rounds[-1].clients


def test_the_contributors_stage_is_one_file_and_one_line(followed):
    state = load_file(followed("CONTRIBUTING.md") / "runs/adagrad/checkpoints/round-0002.carried")
    assert any("square/" in name and array.any() for name, array in state.items())
