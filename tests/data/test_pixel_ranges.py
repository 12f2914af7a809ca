"""Which pixel range a run, a site and a folder that grows each use."""

import json

import numpy as np
import pytest

import feddet
from feddet.config.changes import continued
from feddet.config.loading import parse_assignments, validate
from feddet.data.cache import CachedImages
from feddet.data.inbox import Inbox, inbox_share
from feddet.data.plan import plan_data, plan_site
from feddet.data.site_range import SiteRange
from feddet.errors import FeddetError
from feddet.inference.evaluation_data import choose_images
from feddet.runs.directory import RunDirectory
from tests.data.deep import block, dataset, levels, save
from tests.data.folders import config
from tests.support.processes import TINY, Federation, wait_for

THERMAL = [block(8000, 8150)] * 10
RUN = TINY | {"partition.scheme": "iid"}
PRIVATE = {"privacy.unit": "client", "privacy.epsilon": 8, "privacy.delta": 1e-5}


def seen(*sample_sets):
    return {levels(p) for samples in sample_sets for p in CachedImages(samples, 64).pixels}


def recorded(run):
    return RunDirectory(run).read_manifest().config.data.pixel_range


def test_dim_images_stay_dim_and_one_with_the_sun_in_it_changes_no_other(tmp_path):
    images = [block(600, 4000)] * 5 + [block(160, 800)] * 4 + [block(600, 60_000)]
    plan = plan_data(config(dataset(tmp_path, images)))
    assert seen(*plan.image_sets()) == {(37, 250), (10, 50), (37, 255)}


def test_a_lone_deep_image_among_many_is_found(tmp_path):
    dataset(tmp_path, [block(10, 20, np.uint8)] * 99 + [block(600, 4000)])
    assert feddet.inspect(tmp_path).pixel_range == (0, 4096)


def test_folders_share_a_range_only_where_it_suits_them_all(tmp_path):
    dataset(tmp_path / "a", [block(600, 4000)] * 5), dataset(tmp_path / "b", [block(160, 800)] * 5)
    assert plan_data(config(tmp_path, "folders")).pixel_range == (0, 4096)
    dataset(tmp_path / "c", THERMAL)
    plan = plan_data(config(tmp_path, "folders"))
    assert plan.pixel_range is None
    assert [seen(s.train) for s in plan.shares.values()] == [{(37, 250)}, {(40, 200)}, {(21, 234)}]


def test_a_given_range_is_obeyed_and_a_site_that_it_blanks_is_told(tmp_path):
    run = validate({"classes": ["warm"], "data.pixel_range": [0, 65536]})
    share, notes = plan_site(run, dataset(tmp_path, THERMAL), "depot")
    assert seen(share.train) == {(31, 31)}
    assert "nearly blank; their values lie in about [7985,8165]" in " ".join(notes)


@pytest.mark.parametrize("text", ["[0,4096]", "[0, 4096]", "0,4096", "0 4096", "(0, 4096)"])
def test_a_range_as_people_type_it(text):
    assert validate(parse_assignments([f"data.pixel_range={text}"])).data.pixel_range == (0, 4096)


@pytest.mark.parametrize("text", ["4096", "[9,9]", "[4096,0]", "[0,inf]", "[0,1,2]", "a,b"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(FeddetError, match=r"data\.pixel_range"):
        validate(parse_assignments([f"data.pixel_range={text}"]))


def test_a_sweep_that_names_no_range_continues_a_run_that_measured_one():
    stored = validate({"data.pixel_range": [0, 4096]})
    assert continued(stored, validate({}), "run") == stored


def test_under_differential_privacy_no_range_is_measured(tmp_path):
    settings = PRIVATE | {"data.path": dataset(tmp_path, THERMAL), "classes": ["warm"]}
    for read in (
        plan_data,
        lambda c: plan_site(c, tmp_path, "a"),
        lambda c: inbox_share(tmp_path, c),
    ):
        with pytest.raises(FeddetError, match=r"differential privacy.*data\.pixel_range"):
            read(validate(settings))
        read(validate(settings | {"data.pixel_range": [7000, 9000]}))


def test_an_inbox_settles_on_a_range_and_keeps_it_as_it_grows_and_restarts(tmp_path):
    run, folder = validate({"train.image_size": 64}), tmp_path / "inbox"
    save(folder / "first.tif", block(160, 800))
    inbox = Inbox(folder, run, SiteRange(tmp_path, run))

    def now():
        inbox._list_after = 0
        return {levels(pixels) for pixels in inbox.images().pixels}

    assert now() == {(40, 200)}
    dataset(folder, [block(600, 4000)] * 8)
    assert now() == {(10, 50), (37, 250)}
    dataset(folder, [block(1600, 16_000)] * 20, start=10)
    assert now() == {(10, 50), (37, 250), (100, 255)}
    inbox = Inbox(folder, run, SiteRange(tmp_path, run))
    assert now() == {(10, 50), (37, 250), (100, 255)}


def test_a_run_records_its_range_keeps_it_and_evaluates_other_data_by_it(tmp_path):
    data, run = dataset(tmp_path / "data", THERMAL), tmp_path / "run"
    feddet.init(RUN, run, data=data)
    assert recorded(run) == feddet.inspect(data).pixel_range == (7985, 8165)
    feddet.init(RUN, run, data=data)
    with pytest.raises(FeddetError, match=r"data\.pixel_range is"):
        feddet.init(out=run, set={"data.pixel_range": [0, 9000]})
    other = dataset(tmp_path / "other", [block(8000, 8075)] * 3, start=50)
    assert seen(choose_images(RunDirectory(run).read_manifest(), other, None).samples) == {
        (21, 128)
    }


@pytest.mark.parametrize(("given", "expected"), [(None, (7985, 8165)), ([0, 8192], (0, 8192))])
def test_a_run_that_was_stored_with_no_range_goes_on_with_one(tmp_path, given, expected):
    run = feddet.init(RUN, tmp_path / "run", data=dataset(tmp_path / "data", THERMAL))
    stored = json.loads((run / "run.json").read_text())
    del stored["config"]["data"]["pixel_range"]
    (run / "run.json").write_text(json.dumps(stored))
    feddet.init(out=run, set={"data.pixel_range": given})
    assert recorded(run) == expected


@pytest.mark.slow
def test_an_invited_site_keeps_its_own_range_when_its_folder_has_grown(tmp_path):
    data = dataset(tmp_path / "data", THERMAL)
    only_sites = {"partition.clients": 0, "data.generated_scenes": None, "classes": ["warm"]}
    with Federation(
        tmp_path, only_sites | {"rounds": 100_000, "privacy.secure_aggregation": False}
    ) as federation:
        federation.aggregator()
        with feddet.Admin(federation.run) as admin:
            words = "join", admin.invite("depot"), "--data", data, "--state", tmp_path / "state"
        site = federation.start("first", *words, "--threads", 1)
        wait_for(lambda: federation.status().committed_rounds, "round 1")
        site.kill(), site.wait()
        dataset(data, [block(8000, 9000)] * 10, start=10)
        federation.start("again", *words, "--threads", 1)
        wait_for(lambda: "using the pixel range [7985,8165]" in federation.log("again"))
    assert recorded(federation.run) is None
