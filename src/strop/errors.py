"""Strop's refusals. A message is one line that names the cause and, where there is one, the cure."""


class Error(Exception):
    """Every refusal: a bad model, input, option or file."""


class InvalidModel(Error):
    """The model breaks the rules of its format or of an operator."""


class Unsupported(Error):
    """The model is valid, but needs something that Strop does not implement."""


class Unavailable(Error):
    """A backend cannot run on this machine."""


class ScheduleRefused(Error):
    """The device or its compiler turned down a schedule. The tuner discards the candidate."""


def require(condition: object, message: str) -> None:
    """Raise InvalidModel unless `condition` holds."""
    if not condition:
        raise InvalidModel(message)
