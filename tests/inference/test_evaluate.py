"""`feddet evaluate`."""

import errno
import json
import shutil

import pytest

import feddet
from feddet import files
from feddet.runs import database, evaluations
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from tests.data.folders import kitti_frames, write
from tests.support.processes import TINY, command

FRAMES = {
    "train/a": ["Car"],
    "train/b": ["Van"],
    "val/c": ["Car"],
    "test/d": ["Car", "Van", "Van", "Tram"],
}


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", kitti_frames(FRAMES))


@pytest.fixture
def run(tmp_path, data):
    """Not trained: its model is that of round 0."""
    settings = TINY | {"classes": ["car", "truck"], "data.rename": {"Van": "truck"}}
    return feddet.init(None, tmp_path / "run", data=data, set=settings, quiet=True)


def boxes(score):
    return {name: own.boxes for name, own in score.classes.items()}


def test_the_test_split_is_scored_under_the_runs_names_and_stored(run):
    score = feddet.evaluate(run)
    assert boxes(score) == {"car": 1, "truck": 2}
    feddet.evaluate(run, split="Test")
    [stored] = evaluations.stored(RunDirectory(run))
    assert (stored.round, stored.split, stored.images, stored.score) == (0, "test", 1, score)
    assert score.curves
    assert score.confusion


def test_another_data_set_is_scored_whole_if_it_has_no_splits(run, tmp_path):
    other = write(tmp_path / "other", kitti_frames({"x": ["VAN"], "y": ["van", "Bus"]}))
    assert boxes(feddet.evaluate(run, data=other)) == {"car": 0, "truck": 2}
    with pytest.raises(feddet.FeddetError, match="leave out --split"):
        feddet.evaluate(run, data=other, split="test")
    with pytest.raises(feddet.FeddetError, match=r"it has Bus\. Give its classes"):
        feddet.evaluate(run, data=write(tmp_path / "buses", kitti_frames({"z": ["Bus"]})))


def test_trained_images_are_refused_unless_they_are_asked_for(run, data, tmp_path):
    assert boxes(feddet.evaluate(run, split="train")) == {"car": 1, "truck": 1}
    leaky = shutil.copytree(data / "train", tmp_path / "leaky" / "test").parent
    with pytest.raises(feddet.FeddetError, match="trained on 2 of these 2 images"):
        feddet.evaluate(run, data=leaky)


def test_moved_data_is_given_with_data(run, data, tmp_path):
    moved = data.rename(tmp_path / "moved")
    assert boxes(feddet.evaluate(run, data=moved)) == {"car": 1, "truck": 2}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"split": "tset"}, "did you mean test"), ({"round": 7}, "no checkpoint of round 7")],
)
def test_bad_input_is_named_and_stores_nothing(run, options, complaint):
    with pytest.raises(feddet.FeddetError, match=complaint):
        feddet.evaluate(run, **options)
    assert not (run / "evaluations").exists()


def test_a_read_only_run_still_gives_its_score(run, monkeypatch, capsys):
    def refuse(*_):  # root, which CI is, ignores a folder's mode
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(files, "write", refuse)
    assert boxes(feddet.evaluate(run)) == {"car": 1, "truck": 2}
    assert "not stored" in capsys.readouterr().err


@pytest.mark.slow
def test_the_validation_split_gives_what_the_evaluator_sent(tmp_path):

    run, settings = tmp_path / "run", TINY | {"scoring.clients": True, "train.lr": 0.02}
    feddet.run(None, run, set=settings, processes=1, quiet=True)
    with database.connect(RunDirectory(run)) as connection:
        earlier, last = History(connection).scores(2), History(connection).scores(3)
    assert earlier.global_model.curves is None
    assert [bool(s.curves and s.confusion) for s in last.client_models.values()] == [True, True]

    done = command("evaluate", run, "--split", "val", "--round", 3, "--json")
    assert json.loads(done.stdout) == last.global_model.model_dump(mode="json")
