import numpy as np
import pytest

from terrain_recon.driving.relief import median_along


@pytest.mark.parametrize("half", [2, 3, 4, 5])
@pytest.mark.parametrize(("dy", "dx"), [(0, 1), (2, 0)])
def test_a_median_is_the_lower_middle_of_three_or_more_known_samples(half, dy, dx):
    random = np.random.default_rng(half)
    values = np.where(random.random((27, 45)) < 0.4, np.nan, random.normal(size=(27, 45))).astype(np.float32)
    expected = np.full_like(values, np.nan)
    steps = np.arange(-half, half + 1)
    for row in range(half * dy, 27 - half * dy):
        for column in range(half * dx, 45 - half * dx):
            samples = values[row + steps * dy, column + steps * dx]
            if len(known := np.sort(samples[~np.isnan(samples)])) >= 3:
                expected[row, column] = known[(len(known) - 1) // 2]
    np.testing.assert_array_equal(median_along(values, dy, dx, half), expected)
