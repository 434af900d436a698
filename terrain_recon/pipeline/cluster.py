"""Maps many recordings as tasks on dask.distributed, and merges the results."""

import contextlib
import dataclasses
import json
import logging
import os
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from terrain_recon.config.stored_vehicle import stored_vehicle, with_stored_vehicle
from terrain_recon.errors import InputError, MapError, TerrainError
from terrain_recon.files.outputs import version_of
from terrain_recon.files.writing import write_text
from terrain_recon.map.lock import MapLock
from terrain_recon.map.reader import MapReader
from terrain_recon.mapping.verdict import worst_verdict
from terrain_recon.pipeline.offline import Job, NothingFusedError, build_map
from terrain_recon.pipeline.report import Warn

_CONNECT_TIMEOUT = 10.0  # s
_POLL = 0.5  # s
_MAPPING_SHARE = 0.9  # of the progress bar; merging takes the rest


class _MissingRecordingError(InputError):
    """A misspelt name stops the whole build, where a recording that is unusable is only left out."""


@dataclass(frozen=True)
class Cluster:
    """The Dask cluster that the user asked for."""

    scheduler: str | None = None  # None starts a local cluster
    workers: int | None = None


@dataclass
class _Result:
    """What came of mapping one recording, which is a report or an error."""

    warnings: list[str] = field(default_factory=list)
    report: dict[str, Any] | None = None
    error: str | None = None
    contents: bytes | None = None  # the map itself, from a worker that shares no disk with the client


def build_many(
    jobs: Sequence[Job],
    output: Path,
    cluster: Cluster,
    warn: Warn,
    progress: Callable[[float], None],
    overwrite: bool = False,
    resume: bool = False,
) -> dict[str, Any]:
    """Return the summed report, with each recording's own under `recordings`."""
    if cluster.scheduler is None:  # Another machine's workers may see other files.
        for job in jobs:
            _check_exists(job)
    with MapLock(output) as lock:
        lock.check_replaceable(overwrite or resume, can_resume=True)
        with _kept_parts(output, jobs, resume) as (folder, adds):
            parts = [folder / _part_name(index, job) for index, job in enumerate(jobs)]
            if adds:
                jobs = _with_vehicle_of(output, jobs)
            done = _finished(parts)
            if len(done) < len(jobs):
                with _connect(cluster, len(jobs) - len(done), warn) as client:
                    _run(client, jobs, parts, done, warn, lambda fraction: progress(_MAPPING_SHARE * fraction))
            results = [done[index] for index in range(len(jobs))]
            merged = _merge_parts(
                lock,
                list(zip(jobs, parts, results, strict=True)),
                adds,
                overwrite,
                warn,
                lambda fraction: progress(_MAPPING_SHARE + (1 - _MAPPING_SHARE) * fraction),
            )
        with contextlib.closing(MapReader(output)) as reader:
            total = _total(jobs, results, reader.meta.get("report"))
    largest = max(merged["largest_correction_m"], *((r.report or {}).get("largest_correction_m", 0) for r in results))
    return total | {"tiles": merged["tiles"], "loops": merged["loops"], "largest_correction_m": largest}


def _check_exists(job: Job) -> None:
    if not job.recording.exists():
        raise _MissingRecordingError(f"{job.recording} does not exist, so no map was written; check its name.")


def _with_vehicle_of(output: Path, jobs: Sequence[Job]) -> list[Job]:
    with contextlib.closing(MapReader(output)) as reader:
        vehicle = stored_vehicle(reader.meta, output)
    return [dataclasses.replace(job, settings=with_stored_vehicle(job.settings, vehicle)) for job in jobs]


def _merge_parts(
    lock: MapLock,
    parts: list[tuple[Job, Path, _Result]],
    adds: bool,
    overwrite: bool,
    warn: Warn,
    progress: Callable[[float], None],
) -> dict[str, Any]:
    """Merge the recordings' maps, with the output itself if `adds`. Note in each result why it was left out."""
    first_job, _, first_result = parts[0]
    if not any(result.report for _, _, result in parts):
        raise NothingFusedError(f"None of the {len(parts)} recordings could be mapped. {first_result.error}")
    from terrain_recon.mapping.merge import merge_into, refusal_to_merge

    def leave_out(job: Job, part: Path, result: _Result, why: str) -> None:
        result.report = None
        result.error = why.replace(f"{part.parent}{os.sep}", "")
        warn(f"{job.recording} is left out: {result.error}")

    sources = [lock.path] if adds else []
    for job, part, result in parts:
        if result.report and sources and (refusal := refusal_to_merge(sources[0], part)):
            leave_out(job, part, result, refusal)
        elif result.report:
            sources.append(part)
    if sources == [lock.path]:
        raise MapError(f"None of the recordings could be added to {lock.path}. {first_result.error}")
    merged = merge_into(
        lock, sources, warn, progress, settings=first_job.settings, may_stand_alone=not adds, keep_earlier=not adds
    )
    for job, part, result in parts:
        if why := merged["left_out"].get(str(part)):
            leave_out(job, part, result, why)
        if why := merged["unverified"].get(str(part)):
            warn(f"{job.recording} {why}")
    # Only a plain --overwrite that has mapped every recording may cost the earlier map.
    if overwrite and all(result.report for _, _, result in parts):
        lock.delete_kept()
    elif lock.kept and not adds:
        warn(f"The earlier {lock.path} is kept as {lock.kept}.")
    return merged


@contextlib.contextmanager
def _kept_parts(output: Path, jobs: Sequence[Job], resume: bool) -> Iterator[tuple[Path, bool]]:
    """Give a folder for each recording's map, and whether they add to `output`. The folder outlasts a run that stops.

    Resuming adds to the map, unless it repeats a stopped run that was to replace this very map with these recordings.
    """
    folder = output.with_name(f"{output.name}-parts").resolve()
    note = folder / "replaces.txt"
    replacement = "\n".join([version_of(output), *(_part_name(index, job) for index, job in enumerate(jobs))])
    if any(folder.glob("[!.]*")) and not note.exists():
        raise MapError(f"{folder} is in the way of the recordings' own maps; move it, or choose another name.")
    adds = resume and output.exists() and not (note.exists() and note.read_text("utf-8") == replacement)
    if not resume:
        shutil.rmtree(folder, ignore_errors=True)
    write_text(note, "" if adds else replacement)
    try:
        yield folder, adds
    except BaseException:
        if not any(folder.glob("*.json")):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder)


def _part_name(index: int, job: Job) -> str:
    """Return the name of a recording's own map. Another recording, span or setting gives another name."""
    given = repr((job.recording.resolve(), job.start, job.end, job.settings))
    name = job.recording.name[:48].encode(errors="replace").decode()
    return f"{index}-{name}-{zlib.crc32(given.encode()):08x}.terrain"


def _finished(parts: list[Path]) -> dict[int, _Result]:
    reports = {index: part.with_suffix(".json") for index, part in enumerate(parts) if part.exists()}
    return {index: _Result(report=json.loads(file.read_text())) for index, file in reports.items() if file.exists()}


@contextlib.contextmanager
def _connect(cluster: Cluster, jobs: int, warn: Warn) -> Iterator[Any]:
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise TerrainError(
            "Several recordings need dask.distributed; install the `cluster` extra, or build each and merge them."
        ) from error
    with contextlib.ExitStack() as stack:
        address = cluster.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=cluster.workers or min(jobs, len(os.sched_getaffinity(0))),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_TIMEOUT))
        except (OSError, ValueError) as error:
            raise TerrainError(
                f"No Dask scheduler answers at {address}; start one with `dask scheduler`, or leave out --scheduler."
            ) from error
        if not client.nthreads():
            warn(f"The scheduler at {address} has no workers yet; waiting for one.")
        yield client


def _run(
    client: Any,
    jobs: Sequence[Job],
    parts: list[Path],
    results: dict[int, _Result],
    warn: Warn,
    progress: Callable[[float], None],
) -> None:
    """Map the recordings that `results` lacks, and add their results to it."""
    import distributed

    futures = {
        client.submit(_map_one, dataclasses.replace(job, recording=job.recording.absolute()), part, pure=False): index
        for index, (job, part) in enumerate(zip(jobs, parts, strict=True))
        if index not in results
    }
    while futures:
        with contextlib.suppress(distributed.TimeoutError):
            distributed.wait(list(futures), _POLL, return_when="FIRST_COMPLETED")
        for future in [future for future in futures if future.done()]:
            index = futures.pop(future)
            try:
                result = future.result()
            except _MissingRecordingError:
                raise
            except Exception as error:  # Any other error, or the repeated death of workers, costs only this recording.
                result = _Result(error=f"Its worker failed ({type(error).__name__}: {error}).")
            if result.contents is not None:
                parts[index].write_bytes(result.contents)
            if result.report:
                write_text(parts[index].with_suffix(".json"), json.dumps(result.report))
            results[index] = dataclasses.replace(result, contents=None)
            for text in result.warnings:
                warn(f"{jobs[index].recording}: {text}")
            if result.error:
                warn(f"{jobs[index].recording} is left out: {result.error}")
        progress(len(results) / len(jobs))


def _map_one(job: Job, part: Path) -> _Result:
    """Map one recording. This runs on a worker, and again from the start on another if that one dies."""
    _check_exists(job)
    result = _Result()
    shared_disk = os.access(part.parent, os.W_OK)
    with tempfile.TemporaryDirectory(dir=part.parent if shared_disk else None) as folder:
        draft = Path(folder) / part.name
        try:
            result.report = build_map(job, draft, result.warnings.append)
        except (TerrainError, OSError) as error:
            result.error = str(error)
            return result
        if shared_disk:
            draft.replace(part)
        else:
            result.contents = draft.read_bytes()
    return result


def _total(jobs: Sequence[Job], results: list[_Result], stored: dict[str, Any] | None) -> dict[str, Any]:
    """Sum the recordings' reports. `stored` is the merged map's, which also covers a map that they were added to."""
    reports = [result.report for result in results if result.report]
    frames: dict[str, Any] = {
        key: sum(report["frames"][key] for report in reports) for key in ("received", "fused", "missed")
    }
    frames["dropped"] = dict(sum((Counter(report["frames"]["dropped"]) for report in reports), Counter()))
    longest = max(reports, key=lambda report: report["frames"]["fused"])
    each = [
        {"input": str(job.recording)} | (result.report or {"error": result.error})
        for job, result in zip(jobs, results, strict=True)
    ]
    figures = {key: longest[key] for key in ("heading_bias_deg", "frame_ms")}
    return {"frames": frames, **figures, **worst_verdict([*reports, stored]), "recordings": each}
