"""Puts the verdict on a map, and the warnings of the runs that made it, into words for a client."""

from collections.abc import Iterator, Mapping
from typing import Any

from terrain_recon.export.web.path import DrivenPath
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mapping.verdict import verdict_of

_VERDICTS = {
    "good": "The sensors agreed with each other along the whole drive.",
    "fair": "Parts of the drive are doubtful. They are marked on the map.",
    "poor": "This map may be wrong. Check any measurement that matters on the site.",
    "unknown": "Nothing is known of how accurate this map is.",
}
_GOOD_WITH_NO_ESTIMATE = "The scans agreed with each other. The software that made this map did not estimate its error."
_FAIR_WITH_NO_MARKS = "Parts of the drive were doubtful, though none that is shown here."
_CAUSES = {
    "axes": "A sensor seems to be mounted otherwise than was stated, so the ground may be tilted or smeared.",
    "intrinsics": "A camera's calibration does not belong to its pictures, so shapes may be distorted.",
    "sensors_disagree": "Two sensors put the same things in different places.",
    "poses_conflict": "The sources of the vehicle's position contradicted each other.",
    "imu": "The motion sensor (IMU) did not agree with the other sensors.",
    "stereo": "The two stereo cameras did not line up, so distances from them may be wrong.",
    "range": "Nearly all of a sensor's readings were out of its range.",
    "flat": "The source of the heights began to send a flat plane, so level ground may not be real.",
    "clocks": "The sensors' clocks did not agree, so things may be smeared or doubled.",
}
_TROUBLES = {
    "lost": "The vehicle lost track of where it was",
    "conflict": "The vehicle's own motion and what it saw contradicted each other",
    "misaligned": "The scans did not line up with the map",
    "unconstrained": "The surroundings were too bare to tell how far the vehicle moved",
    "unverified": "The surroundings were too bare to check the vehicle's own record of its motion",
}
_NOTABLE_SHARE = 0.05  # of the frames or the GNSS fixes; a smaller loss is ordinary


def client_verdict(terrain: StoredMap, path: DrivenPath) -> dict[str, Any]:
    """Return the verdict, its meaning, and the warnings. Each warning lists the parts of the path that it concerns."""
    report = terrain.reader.meta.get("report") or {}
    found = verdict_of(report)
    quality = found["quality"]
    doubts = list(_doubtful_stretches(quality, path))
    texts = [_CAUSES.get(cause, f"A fault was found in the recording ({cause}).") for cause in found["causes"]]
    texts += _losses(report)
    if terrain.damage_warning():
        texts.append("The map's file was damaged, and a part of it is missing here.")
    meaning = _VERDICTS[quality["verdict"]]
    if quality["verdict"] == "good" and "error_m" not in quality:
        meaning = _GOOD_WITH_NO_ESTIMATE
    if quality["verdict"] == "fair" and not doubts:
        meaning = _FAIR_WITH_NO_MARKS
    warnings = [*({"text": text, "parts": []} for text in texts), *doubts]
    return {"verdict": quality["verdict"], "meaning": meaning, "warnings": warnings}


def _doubtful_stretches(quality: Mapping[str, Any], path: DrivenPath) -> Iterator[dict[str, Any]]:
    """Yield a warning for each kind of trouble. Its places are found by time, since loop closures move them."""
    stretches = quality.get("stretches", [])
    for trouble in dict.fromkeys(stretch["trouble"] for stretch in stretches):
        of_this_kind = (stretch for stretch in stretches if stretch["trouble"] == trouble)
        if parts := [part for each in of_this_kind for part in path.legs_during(each["start"], each["end"])]:
            places = "one place" if len(parts) == 1 else f"{len(parts)} places"
            yield {"text": f"{_TROUBLES.get(trouble, 'Tracking was doubtful')}, in {places}.", "parts": parts}


def _losses(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each kind of input of which a notable share went unused."""
    if frames := report.get("frames"):
        total = frames["received"] + frames.get("missed", 0)
        if total - frames["fused"] > _NOTABLE_SHARE * total:
            yield f"{1 - frames['fused'] / total:.0%} of the scans were missing or unusable, so there may be gaps."
    if gnss := report.get("gnss"):
        if not gnss["georeferenced"]:
            yield "GNSS was recorded, but it was too poor or the drive too short to place the map on the earth."
        elif gnss["outvoted"] > _NOTABLE_SHARE * gnss["fixes"]:
            yield f"{gnss['outvoted'] / gnss['fixes']:.0%} of the GNSS positions were far off, and were ignored."
