"""What the manual shows but cannot run here still fits the real command and the real config."""

import ast
import re
import shlex
import subprocess

import pytest
import typer.main
import yaml

import feddet
from feddet.cli import app
from feddet.config.loading import flatten, parse_assignments, read_settings, validate
from feddet.errors import FeddetError
from feddet.federation.build import require_workable
from tests.docs.blocks import PAGES, ROOT, blocks_of

# Compose's and Docker's entry point is `feddet` itself.
_ARGUMENTS = re.compile(
    r"(?:^|\$\(| exec \S+ | -- )feddet (.*)|(?:-deps \w+|:ro +\S+) (\w.*)", re.M
)


def check_shell(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for match in _ARGUMENTS.finditer(text.replace("\\\n", " ")):
        arguments = re.split(r"\)| 2> | &", match[1] or match[2])[0]
        check_command(shlex.split(arguments, comments=True))
    for target in re.findall(r"^make (\S+)", text, re.M):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for module in re.findall(r"python -m benchmarks\.(\w+)", text):
        assert (ROOT / f"benchmarks/{module}.py").exists()
    for path in re.findall(r"\b(?:benchmarks/|deploy/|docker-compose)\S+", text):
        assert (ROOT / path).exists()


def check_command(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    given = command.make_context("feddet", words).params
    config = given.get("config")
    recipe = read_settings(config) if config and not config.endswith(".yaml") else {}
    validate(recipe | flatten(parse_assignments(given.get("assignments") or ())))


@pytest.mark.parametrize("page", PAGES)
def test_every_block_of_a_page_parses(page):
    blocks = blocks_of(page)
    assert (ROOT / page).read_text("utf-8").count("```") == 2 * len(blocks)
    for block in blocks:
        assert re.fullmatch("|keeps running|not run: .{10,}", block.marker)
        assert block.language in ("sh", "python", "yaml", "json", "text")
        if block.language == "sh" and not block.is_run:
            check_shell(block.text)
        elif block.language == "python":
            ast.parse(block.text)
        elif block.language in ("yaml", "json"):
            content = yaml.safe_load(block.text)
            if block.language == "yaml" and not block.file:  # a file is read by the page's commands
                require_workable(validate(flatten(content)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feddet run --set round=3", "round"),
        ("feddet run no-such-recipe", "no-such-recipe"),
        ("docker compose exec aggregator feddet status --live", "--live"),
        ("docker run -v a:/data:ro \\\n feddet-client join TOKEN --folder /data", "--folder"),
    ],
)
def test_a_wrong_command_is_noticed(text, message):
    with pytest.raises((FeddetError, typer.BadParameter.__base__), match=message):
        check_shell(text)


def test_the_python_reference_has_the_whole_api():
    members = re.search(r"members: \[(.*)\]", (ROOT / "docs/python.md").read_text("utf-8"))[1]
    assert {*members.split(", ")} == {*feddet.__all__} == {"FeddetError", *feddet._API}


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_to_a_file(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", (ROOT / page).read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
