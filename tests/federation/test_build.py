"""Only the config, its resolution and `build.py` ask which stage is on."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAY_ASK = (
    "src/feddet/config/",
    "src/feddet/federation/build.py",
    "src/feddet/launch/baselines.py",
    "src/feddet/launch/choices.py",
    "src/feddet/launch/request.py",
)
ASKS = re.compile(
    r"""(strategy\.name|server_optimizer|transfer\.preset|defence\.rule)\s+(==|!=|in|not)\s
    | defence\.gate | privacy\.(is_\w+|secure_aggregation|unit)
    | isinstance\(.*(Scaffold|FedSGD|FedProx|SecureSum|Masked|Noised|Compact)""",
    re.VERBOSE,
)


def test_no_other_code_asks():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("services/**/*.py")]
    asking = {str(path.relative_to(ROOT)) for path in sources if ASKS.search(path.read_text())}
    assert "src/feddet/federation/build.py" in asking
    assert [path for path in asking if not path.startswith(MAY_ASK)] == []
