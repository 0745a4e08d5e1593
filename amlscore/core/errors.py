"""Errors that users can fix. The CLI shows each as one message, without a traceback."""


class AmlscoreError(Exception):
    """Base class. A message names the file, the location and the fix, and has no customer data."""

    exit_code = 1


class ConfigError(AmlscoreError):
    """Invalid arguments or an invalid config."""

    exit_code = 2


class InputError(AmlscoreError):
    """A data file or a model file that cannot be used."""

    exit_code = 3


class MissingLabelsError(InputError):
    """The input has neither a label column nor a case file."""


class BusyError(AmlscoreError):
    """Another run is active in the same output directory."""

    exit_code = 75
