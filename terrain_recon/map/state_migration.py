"""Brings the state that an earlier release stored for resuming into the present layout.

The present state has a section for each part of the pipeline: "navigation", "odometry", "mapping" and "backend".
Only this module knows the layout of release 78e9c57. A state of format 1 has first been brought to that by `format_1`.
"""

from typing import Any

from terrain_recon.geometry.transform import Transform
from terrain_recon.runtime.state_codec import decode, encode

Stored = dict[str, Any]


def migrate_state(state: Stored) -> Stored:
    """Return the state in the present layout. Raises KeyError, TypeError or ValueError if it is damaged."""
    if history := state.get("navigation", {}).get("history"):
        _rename_witness(history["corrector"]["standstill"])
        _name_static_links(state["navigation"]["links"])
    if "mapper" not in state:
        return state
    # Earlier releases kept the three stages in one section.
    migrated = dict(state)
    mapper = migrated.pop("mapper")
    migrated["odometry"] = _odometry(mapper)
    migrated["mapping"] = _mapping(mapper)
    migrated["backend"] = _backend(mapper)
    return migrated


def _name_static_links(links: Stored) -> None:
    """Turn each TF link that was stored as a row of values into a record."""
    for child, link in links.items():
        if isinstance(link, list):
            parent, rotation, translation = link
            links[child] = {"parent": parent, "pose": {"rotation": rotation, "translation": translation}}


def _rename_witness(standstill: Stored) -> None:
    """Give the field that was called `witness` its present name, `turned`."""
    for record in (standstill, *standstill["marks"]):
        if "witness" in record:
            record["turned"] = record.pop("witness")


def _odometry(mapper: Stored) -> Stored:
    """Keep the correction of the poses and the account of the frames. The filter and its local map begin anew."""
    tracker = mapper["tracker"]
    if not (track := tracker["track"]):
        return {"correction": encode(Transform.from_euler((0, 0, tracker["offset"])))}
    pose, given = (decode(Transform, track["motion"][name]) for name in ("pose", "sensed"))
    stored_end = {"stamp": track["motion"]["stamp"], "pose": encode(given)}
    return {"correction": encode(pose @ given.inverse()), "corrected_at": stored_end, "quality": tracker["quality"]}


def _mapping(mapper: Stored) -> Stored:
    checks = dict(mapper["checks"])
    baselines = checks.pop("habits")
    return {
        "points": {
            "self_filters": mapper["bodies"],
            "scan_counts": mapper["scans"],
            "path": mapper.get("track", []),
        },
        "height_map_checks": checks | baselines,
        "stamps": mapper["stamps"],
        "reach": mapper.get("reach", 0.0),
    }


def _backend(mapper: Stored) -> Stored:
    loops = mapper.get("loops") or {}
    if not (visit := loops.get("visit")):
        return {}
    anchoring = loops["anchoring"]
    return {
        "session": {
            "frame": visit["frame"],
            "stamp": visit["stamp"],
            "position": visit["position"],
            "last_stride": visit["mark"],
            "frames": visit["frames"],
            "travel": {"distance": visit["travelled"], "unseen": visit["blind"]},
        },
        "sampler": {"count": loops["samples"], "last_poses": loops["sampled"]},
        "processor": {
            "map_frame": loops["map_frame"],
            "largest_move": loops["largest_move"],
            "gnss": {
                "crs": loops["crs"],
                "first_factor": anchoring["first"],
                "has_receiver": anchoring["receiver"],
                "brought_crs": anchoring["brought_crs"],
            },
            "search": {
                "frame": visit["frame"],
                "cloud": visit["place"],
                "is_in_map_frame": visit["trusted"],
                "votes": visit["votes"],
                "best_score": visit["support"],
            },
        },
    }
