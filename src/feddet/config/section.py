"""What the sections of a config are made of."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from feddet.federation import registry

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

if TYPE_CHECKING:
    StrategyName = str
    CodecName = str
    RuleName = str
    ServerOptimizerName = str
else:
    StrategyName = Literal["auto", *registry.STRATEGIES]
    CodecName, RuleName = Literal[*registry.CODECS], Literal[*registry.RULES]
    ServerOptimizerName = Literal[*registry.SERVER_OPTIMIZERS]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
