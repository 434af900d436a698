"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""


class TerrainError(Exception):
    """Shown to the user as one sentence, with no traceback."""


class SettingsError(TerrainError):
    """A setting is unknown, malformed or out of range."""


class InputError(TerrainError):
    """A recording or another input file cannot be used."""


class MapError(TerrainError):
    """A map file cannot be read or written."""


class BadMessageError(TerrainError):
    """One message is unusable. It is counted under `reason` and the run goes on."""

    def __init__(self, reason: str, detail: str, stamp: int | None = None) -> None:
        super().__init__(detail)
        self.reason = reason
        self.stamp = stamp
