"""Lower bounds that were found by a failed install. tools/check_installs.sh tries them all."""

import runpy
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("coverage", "6.2"),  # Ubuntu 22.04's and 24.04's, beside which numba cannot be imported
        ("coverage", "7.4.4"),
        ("pyproj", "3.6.1"),  # Ubuntu 24.04's; in a virtual environment, a distribution's build warns of missing data
        ("pyyaml", "5.4.1"),  # it has no wheel for Python 3.10, and no longer builds
        ("scipy", "1.8.0"),
        ("typer", "0.15.0"),  # its --help fails with click 8.2
    ],
)
def test_an_install_replaces_versions_that_are_known_to_fail(monkeypatch, name, broken):
    declared = {}
    monkeypatch.setattr("setuptools.setup", lambda **options: declared.update(options))
    runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
    (requirement,) = (each for each in map(Requirement, declared["install_requires"]) if each.name == name)
    assert broken not in requirement.specifier
