import io

from rich.console import Console

from feddet.report.tables import score_table
from feddet.scoring.score import ClassScore, Score

GOOD = ClassScore(ap50=0.9, ap50_95=0.7, precision=0.8, recall=0.6, f1=0.686, boxes=5)
POOR = ClassScore(ap50=0.1, ap50_95=0.1, precision=0.2, recall=0.2, f1=0.2, boxes=9)
ABSENT = ClassScore(ap50=None, ap50_95=None, precision=0, recall=0, f1=0, boxes=0)


def render(models, classes):
    score = Score(map50=0.5, map50_95=0.4, confidence=0.35, classes=classes)
    console = Console(file=io.StringIO(), width=80)
    console.print(score_table(dict.fromkeys(models, score)))
    return console.file.getvalue()


def test_each_model_has_a_row_for_each_class_and_one_for_those_with_boxes():
    text = render(["global", "north"], {"Truck": GOOD, "Cyclist": POOR, "Tram": ABSENT})
    rows = [" ".join(line.split()) for line in text.splitlines()]
    for model in ("global", "north"):
        assert f"Truck {model} 0.800 0.600 0.686 0.900 0.700" in rows
        assert f"Tram {model} - - - - -" in rows
        assert f"all {model} 0.500 0.400 0.443 0.500 0.400" in rows
    assert "confidence 0.35" in text


def test_names_are_text():
    text = render(["[/bold]"], {"[red]:truck:": GOOD, "\x1b[2J": POOR})
    assert "[/bold]" in text
    assert "[red]:truck:" in text
    assert "\x1b" not in text


def test_long_names_wrap_and_leave_the_figures_whole():
    text = render(["z" * 70], {"q" * 90: GOOD})
    assert (text.count("q"), text.count("z")) == (90, 140)
    assert "0.800 0.600 0.686 0.900 0.700" in " ".join(text.split())
