"""The table reader, fuzzed: any text gives finite points or a sentence."""

import contextlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from terrain_recon.driving.routes import read_route
from terrain_recon.errors import InputError

WORDS = ["x", "y", "z", "lon", "lat", "yaw (deg)", "qw", "heading", "Total", "m", "#", "%", '"', "'", "(", "\0", ""]
WORDS += ["0", "1", "-2.5", "1,5", "1,250", "1e999", "nan", "9" * 400, "\u0663", "\ufdfa", "#REF!", "\r", "\x0c"]
cells = st.sampled_from(WORDS)
rows = st.builds(
    str.join, st.sampled_from([*" ,;\t|", ", "]), st.lists(cells, max_size=4) | st.lists(cells, max_size=17)
)
tables = st.lists(rows, max_size=5).map("\n".join) | st.text(max_size=100)


@given(tables.map(str.encode) | st.binary(max_size=100))
def test_any_table_gives_finite_points_or_a_clear_error(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_bytes(data)
    with contextlib.suppress(InputError):
        positions = read_route(str(path), "EPSG:32632").positions
        assert positions.shape[1] == 2
        assert np.isfinite(positions).all()
