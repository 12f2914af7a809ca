"""`feddet predict` and `feddet export`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from feddet.cli.options import AsJson, DeviceChoice, Round, Run

if TYPE_CHECKING:
    from feddet.inference.results import Prediction


def predict(
    run: Run,
    source: Annotated[
        str,
        typer.Argument(help="An image, a folder, a video, a camera's number or a stream's URL."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the results. By default, predictions.")
    ] = None,
    round_number: Round = None,
    confidence: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="The lowest to report. By default, that of the run's score."
        ),
    ] = None,
    pixel_range: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH",
            help="Black and white in images of more than 8 bits. By default, the run's.",
        ),
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Follow objects, and measure flicker and jitter.")
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(help="KITTI or MOT tracks, to count identity switches against.")
    ] = None,
    draw: Annotated[bool, typer.Option(help="Save annotated images or video.")] = True,
    max_frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    device: Annotated[
        DeviceChoice, typer.Option(help="auto takes a GPU where there is one.")
    ] = DeviceChoice.AUTO,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        typer.Option(help="auto is faster on hardware that has mixed precision, and less exact."),
    ] = "float32",
    as_json: AsJson = False,
) -> None:
    """Find objects in images, video or a stream with a run's model."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from feddet.inference import prediction
    from feddet.inference.output import unused_folder

    errors = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    hidden = not errors.is_terminal
    with Progress(*columns, console=errors, transient=True, disable=hidden) as progress:
        task = progress.add_task("Predicting", total=None)
        result = prediction.predict(
            run,
            source,
            out or unused_folder("predictions"),
            round=round_number,
            confidence=confidence,
            pixel_range=pixel_range,
            track=track,
            labels=labels,
            draw=draw,
            max_frames=max_frames,
            device=device,
            precision=precision,
            on_frame=lambda _, opened: progress.update(task, advance=1, total=opened.length),
        )
    for problem in result.problems:
        typer.echo(f"warning: {problem}", err=True)
    typer.echo(result.model_dump_json() if as_json else "\n".join(_summary(result)))


def export(
    run: Run,
    format: Annotated[
        Literal["native", "onnx", "safetensors"],
        typer.Option(help="native is what the model's own library loads."),
    ] = "native",
    out: Annotated[
        Path | None, typer.Option(help="Where to write it. By default, RUN-model here.")
    ] = None,
    round_number: Round = None,
    as_json: AsJson = False,
) -> None:
    """Save a run's model, with its class names, for use without feddet."""
    from feddet.data.survey import recorded_range
    from feddet.exporting import api

    path = api.export(run, format, out, round=round_number)
    typer.echo(json.dumps({"format": format, "path": str(path)}) if as_json else f"Wrote {path}")
    if format == "native" and (pixel_range := recorded_range(run)):
        low, high = pixel_range
        typer.echo(
            f"note: this format cannot hold the run's data.pixel_range, {pixel_range}. Convert "
            "images of more than 8 bits before the model sees them, from their values as floats: "
            f'((values - {low:.10g}) * (256 / {high - low:.10g})).clip(0, 255).astype("uint8")',
            err=True,
        )


def _summary(result: "Prediction") -> Iterator[str]:
    found = ", ".join(f"{count:,} {name}" for name, count in result.counts.items() if count)
    dropped = f", and {result.dropped_frames:,} dropped to keep up" if result.dropped_frames else ""
    speed = result.speed
    yield f"Frames    {result.frame_count:,}{dropped}"
    yield f"Found     {found or 'nothing'}, from confidence {result.confidence:g}"
    yield f"Speed     {speed.frames_per_s:.1f} frames/s"
    yield f"Latency   median {speed.latency_median_ms:.0f} ms, p95 {speed.latency_p95_ms:.0f} ms"
    if consistency := result.consistency:
        yield f"Tracks    {consistency.tracks:,}"
        if consistency.flicker is not None:
            yield f"Flicker   {consistency.flicker:.1%} of a track's frames"
        if consistency.jitter is not None:
            yield f"Jitter    {consistency.jitter:.1%} of a box's size"
        if identity := consistency.identity:
            matched = f"{identity.matched:,} of {identity.labelled:,} labelled boxes matched"
            yield f"Switches  {identity.switches:,}, with {matched}"
    yield f"Results   {result.out}"
