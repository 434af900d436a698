"""Whatever is done to a folder of maps, no drive that was reported as saved is lost unless the user asks for it."""

import contextlib
import random
from collections import Counter

import numpy as np
import pytest
import shapely
from map_checks import all_rows

from terrain_recon import TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.map.map_file import Ending
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Picture, PoseReading
from terrain_recon.pipeline.editing import clear_stored
from terrain_recon.pipeline.live_map import LiveMap
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.recordings.bag_writer import BagWriter

NAMES = ("a", "b", "map")
INPUTS = Inputs(PoseInput("pose", "/odom"), height_map="/height_map")
SETTINGS = Settings().updated({"heading.correction": "never", "store.save_period": 3600, "height_map.checks": False})
APART = 100  # m, and s, from one drive to the next


def messages(drive, frame):
    """Three height maps on ground of its own, whose height is the drive's number."""
    for step in range(3):
        stamp = (1_700_000_000 + APART * drive) * SECOND + step * SECOND // 10
        position = np.array([0.3 * step, APART * drive, drive])
        yield encode("/odom", PoseReading(stamp, frame, "base_link", position, np.array([0.0, 0, 0, 1])))
        yield encode("/height_map", Picture(stamp, "base_link", np.full((20, 20), step, np.int16), "16SC1"))


def around(drive):
    return shapely.box(-5, APART * drive - 5, 5, APART * drive + 5)


class Site:
    """Each public method is something that a user does, with random arguments."""

    def __init__(self, folder, seed):
        self.dice = random.Random(seed)
        self.folder = folder / "maps"
        self.folder.mkdir()
        self.drives = 0
        self.saved = set()
        self.mapper = None
        self.unsaved = set()  # the mapper's drives

    def drives_in(self, path):
        if not path.exists():
            return set()
        with open_map(path) as terrain:
            driven = sorted({round(y / APART) for y in terrain.trajectory()[:, 2]})
            return {drive for drive in driven if abs(terrain.heights_at((0.3, APART * drive)) - drive) < 0.1}

    def drives_on_disk(self):
        return set().union(*map(self.drives_in, self.folder.glob("*.terrain")))

    def _name(self):
        """Mostly that of a map that exists."""
        existing = [path.stem for path in sorted(self.folder.glob("*.terrain"))]
        return self.dice.choice(existing if existing and self.dice.random() < 0.7 else NAMES)

    def _path(self):
        return self.folder / f"{self._name()}.terrain"

    def _frame(self):
        """Some drives are in another frame, so that most maps cannot place them."""
        return "odom" if self.dice.random() < 0.25 else "map"

    def _new_drive(self, frame):
        self.drives += 1
        return self.drives, list(messages(self.drives, frame))

    def _interruption(self):
        error = self.dice.choice([None, None, None, KeyboardInterrupt, ZeroDivisionError])
        when = self.dice.random()

        def progress(fraction):
            if error and fraction >= when:
                raise error

        return progress

    @contextlib.contextmanager
    def _writing(self, path, may_replace):
        """A command that is refused or fails leaves the map as it was. One that succeeds may replace it if asked to."""
        before = all_rows(path) if path.exists() else None
        replaced = self.drives_in(path)
        try:
            yield
        except (TerrainError, ZeroDivisionError):
            assert before is None or all_rows(path) == before
            raise
        if may_replace:
            self.saved -= replaced - self.drives_on_disk()

    def build(self):
        drive, raws = self._new_drive(self._frame())
        with BagWriter(bag := self.folder.parent / f"{drive}.mcap") as writer:
            for raw in raws:
                writer.write(raw)
        path = self._path()
        overwrite, resume = self.dice.choice([(False, False), (True, False), (False, True), (False, True)])
        settings = SETTINGS.updated({"resolution": self.dice.choice([0.1] * 9 + [0.2])})
        with self._writing(path, may_replace=overwrite):
            build_map(Job(bag, settings), path, print, self._interruption(), overwrite, resume)
        self.saved.add(drive)

    def merge(self):
        sources = [self._path() for _ in range(self.dice.randint(2, 3))]
        path = self.dice.choice([self._path(), *sources])
        with self._writing(path, may_replace=path not in sources):
            merge_maps(sources, path, print, self._interruption(), overwrite=self.dice.random() < 0.8)

    def edit(self):
        source = self._path()
        path = self.dice.choice([source, source, self._path()])
        area = around(self.dice.choice(sorted(self.drives_in(source)) or [0]))
        with self._writing(path, may_replace=path != source):
            clear_stored(source, lambda crs: area, False, path, self.dice.random() < 0.5, print)

    def restart_mapper(self):
        self.stop_mapper()
        node = {"node.folder": self.folder, "node.output": self.dice.choice(["", self._path()]), "node.resume": True}
        self.mapper = LiveMap(SETTINGS.updated(node), print, self._show)
        self._show(self.mapper.pipeline)

    def stop_mapper(self):
        mapper = self.mapper
        self.mapper = None
        if mapper:
            mapper.pipeline.close(Ending.FINISHED)
            if mapper.pipeline.output:
                self.saved |= self.unsaved
        self.unsaved = set()

    def _show(self, pipeline):
        if pipeline:
            pipeline.use_inputs(INPUTS)
            self.live_frame = self._frame()

    def _mapper(self):
        if self.mapper is None:
            self.restart_mapper()
        return self.mapper

    def drive_live(self):
        pipeline = self._mapper().pipeline
        drive, raws = self._new_drive(self.live_frame)
        fused = pipeline.report()["frames"]["fused"]
        for raw in raws:
            pipeline.feed(raw)
        pipeline.finish()
        if pipeline.report()["frames"]["fused"] == fused + 3:  # Poses that leap about are not always believed.
            self.unsaved.add(drive)

    def save(self):
        self._mapper().save(self.dice.choice(["", self._name()]))
        self.saved |= self.unsaved

    def load(self):
        before = self._mapper().pipeline
        self.mapper.load(self._name())
        if self.mapper.pipeline is not before:
            self.saved |= self.unsaved
            self.unsaved = set()

    def reset(self):
        self._mapper().reset()
        self.saved |= self.unsaved
        self.unsaved = set()

    def clear(self):
        drive = self.dice.choice(sorted(self.unsaved) or [self.drives])
        area = self.dice.choice([around(drive), around(drive), shapely.box(-9, -9, 9, 9999)])
        self._mapper().clear(" ".join(f"{x},{y}" for x, y in area.exterior.coords), structure_only=False)


ACTIONS = (
    ["build"] * 4 + ["drive_live"] * 4 + ["merge", "save"] * 2 + ["edit", "load", "reset", "clear", "restart_mapper"]
)


@pytest.mark.parametrize("seed", range(6))
def test_no_saved_drive_is_ever_missing(seed, tmp_path):
    site = Site(tmp_path, seed)
    outcomes = Counter()
    for action in [*site.dice.choices(ACTIONS, k=40), "stop_mapper"]:
        try:
            getattr(site, action)()
            outcome = "done"
        except (TerrainError, KeyboardInterrupt, ZeroDivisionError) as error:
            outcome = "refused" if isinstance(error, TerrainError) else "interrupted"
            print(error)
        print(action, outcome)
        outcomes[outcome] += 1
        assert site.saved <= site.drives_on_disk()
    assert len(site.saved) >= 2
    assert outcomes["refused"]
    assert [path.name for path in site.folder.iterdir() if path.suffix != ".terrain"] == []
