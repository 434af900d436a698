"""Prints docs/parameters.md from the settings' declarations: python tools/parameters_page.py > docs/parameters.md"""

import json
from itertools import groupby

from terrain_recon.config.layers import LayerSettings
from terrain_recon.config.player import PlayerSettings
from terrain_recon.config.schema import SettingEntry, entries
from terrain_recon.config.settings import Settings
from terrain_recon.config.simulator import SimulatorSettings

INTRODUCTION = """\
# Parameters

```yaml
/**:
  ros__parameters:
    resolution: 0.2
    laser.max_range: 60.0
    mounts:
      velodyne: [0.8, 0.0, 1.7, 0.0, 0.0, 0.0]
```

The nodes read these settings as ROS parameters. The commands read the same file with `--config FILE.yaml`, and single values with `--set KEY=VALUE`. An unknown name or a value out of range is an error. Each map stores the settings that it was made with.

Parameters marked *live* can be changed while a node runs. `tools/parameters_page.py` generates this page from the code.
"""  # noqa: E501


def row(entry: SettingEntry) -> str:
    spec = entry.spec
    default = json.dumps(entry.value).strip('"') if entry.value not in ("", (), {}) else ""
    allowed = ", ".join(f"`{choice}`" for choice in spec.choices)
    allowed += " to ".join(f"{limit:,.10g}" for limit in spec.limits or ())
    key = entry.key + (".<frame>" if entry.is_table else "")
    cells = f"`{key}`", default and f"`{default}`", spec.unit, allowed, spec.meaning + (". *Live*" if spec.live else "")
    return f"| {' | '.join(cells)} |"


def page() -> str:
    groups = groupby(entries(Settings()), lambda entry: entry.key.rpartition(".")[0] or "General")
    sections = [(title, list(members)) for title, members in groups]
    sections.append(("layers", list(entries(LayerSettings(""), "layers.<name>."))))
    sections.append(("bag_player", list(entries(PlayerSettings()))))
    sections.append(("simulator", list(entries(SimulatorSettings()))))
    head = "| Key | Default | Unit | Range | Meaning |\n|---|---|---|---|---|\n"
    tables = (f"\n## {title}\n\n{head}" + "\n".join(map(row, members)) + "\n" for title, members in sections)
    return INTRODUCTION + "".join(tables)


if __name__ == "__main__":
    print(page(), end="")
