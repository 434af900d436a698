import pytest
from made_maps import make_graph

from terrain_recon.map import compressed_tiles
from terrain_recon.map.tile_view import TileView


class Counting(TileView):
    reads = 0

    def read(self, key):
        self.reads += 1
        return super().read(key)


@pytest.mark.parametrize(("room", "passes"), [(10**8, 1), (10**4, 2)])
def test_tiles_read_the_same_again_and_are_made_anew_only_if_there_was_no_room(monkeypatch, room, passes):
    monkeypatch.setattr(compressed_tiles, "_MOST_BYTES", room)
    monkeypatch.setattr(compressed_tiles, "_UNPACKED_TILES", 1)
    graph = make_graph(lambda x, y: 0.1 * x * y, (0, 0, 30, 10))
    source = Counting(graph)
    kept = compressed_tiles.CompressedTiles(source)
    for key in 2 * graph.keys():
        assert kept.read(key).cells.tobytes() == graph.read(key).cells.tobytes()
    assert kept.read((99, 99)) is None
    assert source.reads == passes * len(graph)
