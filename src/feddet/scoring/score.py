"""How good a model is on a validation set."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

USUAL_CONFIDENCE = 0.25
RECALLS = 101  # 0, 0.01, ..., 1
CURVE_DECIMALS = 4

Curve = Annotated[list[Fraction], Field(min_length=RECALLS, max_length=RECALLS)]


class Cell(NamedTuple):
    """Of a confusion matrix. Classes are by index, and the one past the last is the background."""

    true: NonNegativeInt
    found: NonNegativeInt
    boxes: PositiveInt


class Confusion(NamedTuple):
    """The fields of a Score that have the same names."""

    confusion: list[Cell]
    duplicates: list[Cell]

    def check(self, boxes: Sequence[int]) -> None:
        """Raises ValueError unless it could be of images with so many boxes of each class."""
        background, rows = len(boxes), Counter[int]()
        for cell in self.confusion:
            if max(cell[:2]) > background or min(cell[:2]) == background:
                raise ValueError("a cell lies outside the confusion matrix")
            rows[cell.true] += cell.boxes
        if any(max(cell[:2]) >= background for cell in self.duplicates):
            raise ValueError("a duplicate lies outside the confusion matrix")
        for cells in self:
            if len({cell[:2] for cell in cells if cell.boxes}) < len(cells):
                raise ValueError("the confusion matrix has a cell twice, or an empty one")
        if any(rows[label] != count for label, count in enumerate(boxes)):
            raise ValueError("a row of the confusion matrix does not add up to its true boxes")


class ClassScore(BaseModel, frozen=True):
    ap50: Fraction | None
    """Average precision at IoU 0.5. None for a class with no true box."""
    ap50_95: Fraction | None
    """Its mean over the IoU thresholds 0.5, 0.55, ..., 0.95."""
    precision: Fraction
    recall: Fraction
    f1: Fraction
    boxes: NonNegativeInt
    """How many true boxes the class has."""
    detections: NonNegativeInt = 0
    """How many were judged right or wrong at the confidence. It is 0 in run formats 1 and 2."""


class Score(BaseModel, frozen=True):
    map50: Fraction
    """The mean over the classes that have a true box, or 0 if none has."""
    map50_95: Fraction
    confidence: Fraction
    """Precision, recall and F1 count the detections at or above this, at IoU 0.5."""
    classes: dict[str, ClassScore]
    curves: dict[str, Curve] | None = None
    """For each class with a true box, the best precision at each recall or beyond, at IoU 0.5."""
    confusion: list[Cell] | None = None
    """The cells that are not zero, at `confidence` and IoU 0.5. Each object counts once."""
    duplicates: list[Cell] | None = None
    """Further detections on objects that `confusion` has counted, of their class or of another."""
    max_detections: PositiveInt | None = None
    """How many detections of one class in one image counted, where that is not COCO's 100."""

    @property
    def is_of_nothing(self) -> bool:
        """Whether the images held no true box, so that every model would score 0."""
        return not self.map50_95 and not any(own.boxes for own in self.classes.values())

    def with_confusion(self, confusion: Confusion) -> Self:
        return self.model_copy(update=confusion._asdict())

    def __repr__(self) -> str:
        return (
            f"<Score: mAP50 {self.map50:.3f}, mAP50-95 {self.map50_95:.3f}, "
            f"{len(self.classes):,} classes>"
        )

    __str__ = __repr__

    def brief(self) -> Self:
        """Without the curves and the confusion matrix, which are many times the rest in size."""
        return self.model_copy(update={"curves": None, "confusion": None, "duplicates": None})

    @model_validator(mode="after")
    def _details_fit_the_classes(self) -> Self:
        if self.curves is not None and set(self.curves) != {
            name for name, own in self.classes.items() if own.boxes
        }:
            raise ValueError("the curves are not of the classes that have a true box")
        if self.confusion is not None:
            boxes = [own.boxes for own in self.classes.values()]
            Confusion(self.confusion, self.duplicates or []).check(boxes)
        return self

    @model_serializer(mode="wrap")
    def _without_absent_details(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


BriefScore = Annotated[Score, AfterValidator(Score.brief)]  # for a field that drops the details


class RoundScores(BaseModel):
    global_model: Score
    client_models: dict[str, Score] = {}  # each client's own model, on the central set
    sites: dict[str, Score] = {}  # the global model, on each site's hold-out
    absent: list[str] = []  # the sites that were asked and did not answer
    # The best round until this one, if this one replaced it with no proof that it is better.
    displaced: int | None = None
