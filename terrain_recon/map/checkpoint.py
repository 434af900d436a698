"""Lets all changes to an atlas since some moment be undone. `pipeline/provisional.py` says why that is needed."""

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.submap import Submap


class AtlasCheckpoint:
    """Remembers an atlas as it is now, until either `roll_back` or `release` is called.

    It copies only the active submaps, because the versions of the others are immutable.
    """

    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        with atlas.lock:
            self._rows = dict(atlas.rows)
            self._active: dict[int, Submap] = {each.number: each.submap.copy() for each in atlas.active.values()}
            retired = (number for number in atlas.rows if number not in self._active)
            self._retired = {number: atlas.graph.content_of(number) for number in retired}
            self._corrections = atlas.keyframes.corrections
            self._hidden = atlas.keyframes.hidden
            self._pose_count = len(atlas.trajectory)
            atlas.records.before = {}

    def release(self) -> None:
        """Keep the changes since the checkpoint."""
        self._atlas.records.before = None

    def roll_back(self) -> None:
        """Undo all changes since the checkpoint, even those that have been saved."""
        with self._atlas.lock:
            self._remove_changed_submaps()
            self._restore_keyframes()
            self._restore_submaps()
            self._atlas.trajectory.truncate(self._pose_count)
            self._restore_records()

    def _remove_changed_submaps(self) -> None:
        atlas = self._atlas
        for number, row in list(atlas.rows.items()):
            if atlas.graph.content_of(number) is not self._retired.get(number):
                atlas.put(row, None)

    def _restore_keyframes(self) -> None:
        atlas = self._atlas
        now = atlas.keyframes.corrections
        atlas.move({number: old for number, old in enumerate(self._corrections) if old is not now[number]})
        atlas.hide(atlas.keyframes.hidden - self._hidden, False)
        atlas.hide(self._hidden)
        atlas.keyframes.corrections = self._corrections  # This drops the keyframes that were added.

    def _restore_submaps(self) -> None:
        for number, row in self._rows.items():
            if number not in self._atlas.rows:
                submap = self._active[number] if number in self._active else self._retired[number].read(row)
                if submap:
                    self._atlas.put(row, submap)

    def _restore_records(self) -> None:
        records = self._atlas.records
        replaced = records.before or {}
        self.release()
        for name, data in replaced.items():
            records.put(name, data)
        self._atlas.photos.reload()
