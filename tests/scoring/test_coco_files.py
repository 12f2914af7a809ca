import json
import random

import pytest
import typer
from typer.testing import CliRunner

from feddet.cli.results import score
from feddet.errors import FeddetError
from feddet.scoring.coco_files import score_files
from tests.scoring import oracle

BOX = {"image_id": 7, "category_id": 3, "bbox": [1, 2, 10, 10]}
TRUTH = {"images": [{"id": 7}], "categories": [{"id": 3, "name": "cone"}], "annotations": [BOX]}
RESULT = {**BOX, "score": 0.9}


@pytest.fixture
def write(tmp_path):
    def write(truth, results, encoding="utf-8"):
        paths = tmp_path / "truth.json", tmp_path / "results.json"
        for path, content in zip(paths, (truth, results), strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return paths

    return write


@pytest.mark.parametrize("image_id", [lambda n: 1000 - 37 * n, lambda n: f"frame {n}"])
def test_shuffled_files_with_any_ids_score_as_in_pycocotools(write, image_id):
    truth, results = oracle.as_coco(*oracle.simulate(0, 20, 3, 20), 3)
    for box in truth["annotations"] + results:
        box.update(image_id=image_id(box["image_id"]), category_id=5 * box["category_id"] + 1)
    for image in truth["images"]:
        image["id"] = image_id(image["id"])
    for category in truth["categories"]:
        category["id"] = 5 * category["id"] + 1
    for result in results:
        result["score"] = round(result["score"], 1)  # with ties, the order matters
    for entries in (truth["images"], truth["annotations"], results):
        random.Random(0).shuffle(entries)

    ours = score_files(*write(truth, results))
    expected = oracle.average_precisions(oracle.evaluate(truth, results))
    assert [each.ap50 for each in ours.classes.values()] == pytest.approx(expected[0])
    assert ours.map50_95 == pytest.approx(expected.mean())


def test_a_byte_order_mark_and_quoted_ids(write):
    paths = write(TRUTH, [{**RESULT, "image_id": "7", "category_id": "3"}], "utf-8-sig")
    assert score_files(*paths).map50 == 1


def test_no_results_and_no_annotations(write):
    assert score_files(*write(TRUTH, [])).classes["cone"].ap50 == 0
    assert score_files(*write({**TRUTH, "annotations": []}, [RESULT])).classes["cone"].ap50 is None


@pytest.mark.parametrize(
    ("truth", "results", "message"),
    [
        (TRUTH, [RESULT, {**RESULT, "image_id": 8}], r"results.json at \[1\]: image_id 8 is not"),
        (TRUTH, [{**RESULT, "category_id": 0}], "category_id 0 is not listed.* lists: 3"),
        (TRUTH, [BOX], r"results.json at \[0\].score: Field required"),
        (TRUTH, [{**RESULT, "score": float("nan")}], "score: .*finite"),
        (TRUTH, [{**RESULT, "bbox": [1, 2, 3]}], r"\[0\].bbox"),
        (TRUTH, [{**RESULT, "bbox": [1, 2, -3, 4]}], r"bbox\[2\]: .*greater than or equal to 0"),
        (TRUTH, [{**RESULT, "image_id": None}], r"\[0\].image_id: "),
        (TRUTH, '[\n{"image_id": ', "results.json: Invalid JSON.* line 2"),
        (TRUTH, "[" * 100_000, "results.json: Invalid JSON"),
        (TRUTH, TRUTH, "results.json: .*a list of objects"),
        ([RESULT], [RESULT], "truth.json: .*an object with images"),
        ({**TRUTH, "images": []}, [], r"truth.json at annotations\[0\]: image_id 7"),
        ({**TRUTH, "images": [{"id": 7}, {"id": "7"}]}, [], "image id 7 is listed 2 times"),
        ({**TRUTH, "annotations": [{**BOX, "bbox": [1e999] * 4}]}, [], "finite"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_place(write, truth, results, message):
    with pytest.raises(FeddetError, match=message):
        score_files(*write(truth, results))


def test_categories_that_share_a_name_stay_apart(write):
    """Roboflow exports a parent category, which often has the name of its only child."""
    truth = {**TRUTH, "categories": [{"id": 0, "name": "cone"}, *TRUTH["categories"]]}
    classes = score_files(*write(truth, [RESULT])).classes
    assert {name: each.ap50 for name, each in classes.items()} == {
        "cone (id 0)": None,
        "cone (id 3)": 1,
    }


def test_a_missing_file_and_a_bad_confidence(write, tmp_path):
    truth, results = write(TRUTH, [])
    with pytest.raises(FeddetError, match=r"cannot read .*absent"):
        score_files(tmp_path / "absent", results)
    with pytest.raises(FeddetError, match="from 0 to 1, not 25"):
        score_files(truth, results, 25)


def test_the_command_prints_a_table_or_one_object(write):
    truth, results = write(TRUTH, [RESULT])
    app = typer.Typer()
    app.command()(score)
    arguments = ["--truth", str(truth), "--predictions", str(results), "--confidence", "0.95"]
    assert "confidence 0.95" in CliRunner().invoke(app, arguments).stdout
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (printed["map50"], printed["classes"]["cone"]["recall"]) == (1, 0)
