"""A site's float16 loss scale, which torch's GradScaler lowers on overflow and raises again."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import cast

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

# Torch's 2,000 is longer than many runs. An overflow costs only a repeated pass here.
GROWTH_INTERVAL = 100


class LossScale(BaseModel):
    """The scaler's state, in a form that can be stored and swapped between sites."""

    scale: float = 2.0**10
    growth_tracker: int = 0  # the steps since the scale last changed

    def scaler(self, device: torch.device, precision: torch.dtype) -> GradScaler:
        """For one pass. It does nothing in a precision that has float32's range."""
        scaler = GradScaler(device.type, enabled=precision == torch.float16)
        own = {"scale": self.scale, "_growth_tracker": self.growth_tracker}
        scaler.load_state_dict(scaler.state_dict() | own | {"growth_interval": GROWTH_INTERVAL})
        return scaler

    def step(
        self, scaler: GradScaler, parameters: Sequence[Tensor], use: Callable[[], bool]
    ) -> bool:
        """Unscale the gradients and, unless they overflowed, return what `use` returns."""
        # This is all that the scaler needs of an optimizer.
        optimizer = SimpleNamespace(param_groups=[{"params": parameters}], step=use)
        is_used = bool(scaler.step(cast(torch.optim.Optimizer, optimizer)))
        scaler.update()
        if state := scaler.state_dict():
            self.scale, self.growth_tracker = max(1.0, state["scale"]), state["_growth_tracker"]
        return is_used
