"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""

from typing import NamedTuple


class Setting(NamedTuple):
    """A part of a message that tells the user what to set."""

    name: str
    value: str
    flag: str = ""  # what the command line has for it, in place of --set


class TerrainError(Exception):
    """Shown to the user as one sentence, with no traceback. Its parts are text and `Setting`s."""

    def __str__(self) -> str:
        return "".join(p.flag or f"--set {p.name}={p.value}" if isinstance(p, Setting) else str(p) for p in self.args)

    def for_a_node(self) -> str:
        return "".join(f"the parameter {p.name}={p.value}" if isinstance(p, Setting) else str(p) for p in self.args)


class SettingsError(TerrainError):
    """A setting is unknown, malformed or out of range."""


class InputError(TerrainError):
    """A recording or another input file cannot be used."""


class MapError(TerrainError):
    """A map file cannot be read or written."""


class BadMessageError(TerrainError):
    """One message is unusable. It is counted under `reason` and the run goes on."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
