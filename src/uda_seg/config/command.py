"""What all commands share. Nothing heavy is imported here, so that --help is quick."""

import argparse
import sys
from collections.abc import Callable, Sequence

from uda_seg.config.overrides import Request
from uda_seg.errors import Interrupted, UserError

Action = Callable[[Request], object]


def execute(
    name: str,
    manual: str | None,
    action: Action,
    arguments: Sequence[str] | None,
    sweep: Action | None = None,
) -> int:
    """Parses the arguments, runs the action, and gives the exit code."""
    parser = argparse.ArgumentParser(
        f"uda-seg {name}", description=manual, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder with config groups of your own")
    if sweep:
        parser.add_argument(
            "-m", "--multirun", action="store_true", help="one run for each combination of listed values"
        )
        parser.add_argument(
            "-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the full config, and stop"
        )
    parsed = parser.parse_intermixed_args(arguments)

    try:
        chosen = _show if sweep and parsed.cfg else sweep if sweep and parsed.multirun else action
        chosen(Request(parsed.overrides, parsed.config_dir))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except Interrupted as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    return 0


def _show(request: Request) -> None:
    import yaml

    from uda_seg.config.settings import training_config

    print(yaml.safe_dump(training_config(request), sort_keys=False, allow_unicode=True))
