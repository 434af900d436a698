"""The command `terrain-recon poses`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Assignments, Config, End, Overwrite, Start, resolve_settings
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.files.writing import drafted

if TYPE_CHECKING:
    from terrain_recon.messages.types import StampedPose
    from terrain_recon.navigation.sample import PoseSample

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def poses(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A bag or a KITTI drive; it needs no sensor topic.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.tum", help="The trajectory to write.")],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Plot sensed heading, course, corrected heading and regime.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    start: Start = 0.0,
    end: End = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording's poses, checked and with their heading corrected, as a TUM trajectory."""
    from terrain_recon.recordings.tum import is_tum_file, tum_line

    settings = resolve_settings(config, assignments)
    if output.is_file() and not overwrite and not is_tum_file(output):
        raise InputError(f"{output} exists and is no trajectory; choose another name, or pass --overwrite.")
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"The plot's name must end in {', '.join(_PLOT_SUFFIXES)}, unlike {plot}.")
    if plot:
        from terrain_recon.render.heading_plot import plot_heading
    samples: list[PoseSample] = []
    with drafted(output, "") as draft, draft.open("w") as file:
        watch = samples.append if plot else None
        report = _correct(source, settings, (start, end), lambda pose: file.write(tum_line(pose)), watch)
    print(f"{_summary(report)}\nTrajectory: {output}")
    if plot:
        with drafted(plot) as draft:
            plot_heading(samples, draft)
        print(f"Plot: {plot}")


def _correct(
    source: Path,
    settings: Settings,
    span: tuple[float, float | None],
    write: Callable[["StampedPose"], object],
    watch: Callable[["PoseSample"], None] | None,
) -> dict[str, Any]:
    """Pass each corrected pose to `write`, and each sample of the heading correction to `watch`. Return the report."""
    from terrain_recon.messages.inputs import Inputs
    from terrain_recon.pipeline.synchronizer import Synchronizer
    from terrain_recon.recordings.playback import time_span
    from terrain_recon.recordings.recording import open_recording
    from terrain_recon.recordings.topics.selection import select_inputs

    synchronizer = Synchronizer(settings, warn, watch=watch, on_pose=write)
    with open_recording(source, warn, settings) as recording, progress("Correcting") as show:
        inputs = select_inputs(recording.topics, settings, need_sensor=False)
        if inputs.pose.kind == "fixed":
            raise InputError("pose.fixed gives one pose and no trajectory; leave it unset to read the recorded poses.")
        synchronizer.use_inputs(Inputs(inputs.pose, inputs.transforms))
        first, last = time_span(recording, *span)
        for raw in recording.read(inputs.navigation_topics, first if span[0] else None, last):
            list(synchronizer.feed(raw))
            show(max(raw.received - first, 0) / (last - first))
        list(synchronizer.finish())
    navigator = synchronizer.navigator
    report = synchronizer.report()
    report["frame"] = navigator.crs or navigator.frame_id
    if not report["poses"]["used"]:
        raise InputError(f"{source} gave no usable pose. {navigator.why_no_pose(first)}")
    if unreadable := report.get("unreadable_poses"):
        report["poses"]["skipped"]["bad_message"] = unreadable
    return report


def _summary(report: dict[str, Any]) -> str:
    counts = report["poses"]
    heading = report["heading"]
    skipped = ", ".join(f"{count} {reason}" for reason, count in counts["skipped"].items())
    lines = [f"Poses: {counts['used']} in {report['frame']}" + (f"; skipped {skipped}" if skipped else "")]
    if heading["corrected"]:
        lines.append(f"Heading bias: {report['heading_bias_deg']:.2f} deg, taken out")
    elif heading["measured_bias_deg"] is not None and not heading["trouble"]:
        lines.append(f"Heading bias: none taken out (heading less course is {heading['measured_bias_deg']:.2f} deg)")
    else:
        lines.append("Heading bias: none taken out")
    return "\n".join(lines)
