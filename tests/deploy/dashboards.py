"""What Grafana would ask of Prometheus for the provisioned dashboards."""

import json
import re

from tests.deploy.stack import ROOT

DASHBOARDS = [
    json.loads(path.read_bytes()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")
]
PANELS = [panel for dashboard in DASHBOARDS for panel in dashboard["panels"]]


def run_choices(stack):
    """The `run` menu, as (text, value). Grafana picks the first."""
    variable = DASHBOARDS[0]["templating"]["list"][0]
    query = variable["query"].removeprefix("query_result(").removesuffix(")")
    pattern = variable["regex"].strip("/").replace("(?<", "(?P<")
    lines = [
        ", ".join(f'{name}="{value}"' for name, value in series["metric"].items())
        for series in stack.prometheus("query", query=query)["result"]
    ]
    return [re.search(pattern, line).group("text", "value") for line in lines]


def ask(stack, target, run, start, end):
    query = target["expr"].replace("$run", run).replace("$__rate_interval", "8s")
    if target.get("instant"):
        return stack.prometheus("query", query=query, time=end)["result"]
    return stack.prometheus("query_range", query=query, start=start, end=end, step=2)["result"]


def shown(stack, title, run, time):
    """The values of a panel's first query at one moment."""
    (panel,) = [panel for panel in PANELS if panel["title"] == title]
    target = panel["targets"][0] | {"instant": True}
    return [float(series["value"][1]) for series in ask(stack, target, run, time, time)]
