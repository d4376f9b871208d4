"""The `slopewise` command."""

import atexit
import gc
import os
import sys
import warnings

from slopewise.cli.commands import app
from slopewise.errors import SlopewiseError, SlopewiseWarning


def main() -> None:
    gc.set_threshold(200_000)  # collecting during the imports takes a tenth of a short run
    atexit.register(gc.freeze)  # and so does collecting at exit
    warnings.simplefilter("ignore", SlopewiseWarning)  # the commands print notices themselves
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if "~" in sys.argv or os.path.expanduser("~") in sys.argv[3:]:
            raise SlopewiseError('The shell split the formula. Put it in quotes, like "y ~ x".')
        # Typer prepares every option of every command, so show it only the one that was asked for.
        asked = [one for one in app.registered_commands if [one.name] == sys.argv[1:2]]
        app.registered_commands = asked or app.registered_commands
        app(prog_name="slopewise")
    except SlopewiseError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(0)  # a usual exit would crash on any of Polars' threads that is still at work
