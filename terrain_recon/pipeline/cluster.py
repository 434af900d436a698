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

from terrain_recon.errors import MapError, TerrainError
from terrain_recon.files.outputs import version_of
from terrain_recon.files.writing import write_text
from terrain_recon.map.store import check_writable
from terrain_recon.pipeline.offline import Job, NothingFusedError, build_map
from terrain_recon.pipeline.report import Warn

_CONNECT_TIMEOUT = 10.0  # s
_POLL = 0.5  # s


@dataclass(frozen=True)
class Cluster:
    scheduler: str | None = None  # None starts a local cluster
    workers: int | None = None


@dataclass
class _Result:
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
    """Returns the summed report, with each recording's own under `recordings`."""
    check_writable(output, overwrite or resume)
    with _kept_parts(output, overwrite, resume) as (folder, adds):
        parts = [folder / _part_name(index, job) for index, job in enumerate(jobs)]
        done = _finished(parts)
        if len(done) < len(jobs):
            with _connect(cluster, len(jobs) - len(done), warn) as client:
                _run(client, jobs, parts, done, warn, lambda fraction: progress(0.9 * fraction))
        results = [done[index] for index in range(len(jobs))]
        good = [part for part, result in zip(parts, results, strict=True) if result.report]
        if not good:
            raise NothingFusedError(f"None of the {len(jobs)} recordings could be mapped. {results[0].error}")
        from terrain_recon.mapping.merge import merge_maps, refusal_to_merge

        sources = [output] if adds else []
        for job, part, result in zip(jobs, parts, results, strict=True):
            if result.report and sources and (refusal := refusal_to_merge(sources[0], part)):
                result.report, result.error = None, refusal.replace(f"{part.parent}{os.sep}", "")
                warn(f"{job.recording} is left out: {result.error}")
            elif result.report:
                sources.append(part)
        if sources == [output]:
            raise MapError(f"None of the recordings could be added to {output}. {results[0].error}")
        merged = merge_maps(
            sources, output, warn, lambda fraction: progress(0.9 + fraction / 10), overwrite or resume, not adds
        )
        for job, part, result in zip(jobs, parts, results, strict=True):
            if why := merged["left_out"].get(str(part)):
                result.report, result.error = None, why.replace(f"{part.parent}{os.sep}", "")
                warn(f"{job.recording} is left out: {result.error}")
    largest = max(merged["largest_correction_m"], *((r.report or {}).get("largest_correction_m", 0) for r in results))
    return _total(jobs, results) | {"tiles": merged["tiles"], "loops": merged["loops"], "largest_correction_m": largest}


@contextlib.contextmanager
def _kept_parts(output: Path, overwrite: bool, resume: bool) -> Iterator[tuple[Path, bool]]:
    """A folder for each recording's map, and whether they are added to `output`. It outlasts a run that stops."""
    folder = output.with_name(f"{output.name}-parts").resolve()
    replaced = folder / "replaces.txt"  # which map a stopped --overwrite was to replace, so that --resume still does
    version = version_of(output)
    if any(folder.glob("[!.]*")) and not replaced.exists():
        raise MapError(f"{folder} is in the way of the recordings' own maps; move it, or choose another name.")
    adds = resume and bool(version) and not (replaced.exists() and replaced.read_text() == version)
    if not resume:
        shutil.rmtree(folder, ignore_errors=True)
    write_text(replaced, "" if adds else version)
    try:
        yield folder, adds
    except BaseException:
        if not any(folder.glob("*.json")):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder)


def _part_name(index: int, job: Job) -> str:
    """Another recording, span or setting gives another name."""
    given = repr((job.recording.resolve(), job.start, job.end, job.settings))
    return f"{index}-{job.recording.name[:48]}-{zlib.crc32(given.encode()):08x}.terrain"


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
    """Adds those that `results` lacks."""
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
            except Exception as error:  # whatever a worker raised, or its repeated death, costs one recording only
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
    """Runs on a worker, and again from the start on another if that one dies."""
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


def _total(jobs: Sequence[Job], results: list[_Result]) -> dict[str, Any]:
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
    worst = min(reports, key=lambda report: report["quality"]["frames"]["tracked"] / report["frames"]["fused"])
    figures = {key: longest[key] for key in ("heading_bias_deg", "frame_ms")}
    return {"frames": frames, **figures, **{key: worst[key] for key in ("alignment_cm", "quality")}, "recordings": each}
