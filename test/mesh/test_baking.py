"""Charts are padded with their own colours, since filtering reaches past their faces."""

import numpy as np
import pytest

from terrain_recon.mesh.texturing.baking import _spread


@pytest.mark.parametrize("painted", [(0, 0), (3, 20), (5, 39), (5, 0)])
def test_the_one_texel_of_a_sliver_colours_its_whole_chart(painted):
    texels = np.zeros((6, 40), np.uint32)
    texels[painted] = int.from_bytes(bytes([90, 140, 60, 1]), "little")
    page = np.zeros((6, 40, 3), np.uint8)
    _spread(texels, page)
    assert (page == (90, 140, 60)).all()
