class InputError(ValueError):
    """A fault in what the user gave: a file, a setting or a run. The command line prints it as one line."""
