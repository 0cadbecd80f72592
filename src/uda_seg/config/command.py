"""One function serves as a command, its Python API and its schema. Nothing heavy is imported, so --help is quick."""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.overrides import Request, Setting
from uda_seg.errors import Interrupted, UserError, signatures_of

Action = Callable[[Request], object]


def command[R](function: Callable[..., R]) -> Callable[..., R]:
    """Lets a function of keyword parameters also take `"KEY=VALUE"` strings, and checks each value by its type.

    Two parameters of type `Supplied[Request]` are filled in if it has them: `request` is all that the user gave, and
    `train_keys` is what it has no parameter for.
    """

    @functools.wraps(function)
    def called(*overrides: str, config_dir: str | Path | None = None, **keys: Any) -> R:
        from uda_seg.config.compose import compose_known
        from uda_seg.config.sections import keys_of

        for override in overrides:
            if not isinstance(override, str):
                raise UserError(f"{override!r} is not KEY=VALUE. Pass it to {function.__name__} with its keyword.")
        settings = [Setting(name, value) for name, value in keys.items()]
        request = Request([*overrides, *settings], str(config_dir) if config_dir else None)
        own, [parameters] = keys_of(function), signatures_of(function)
        requests = {"request": request, "train_keys": request.without(*own)}
        if "train_keys" in parameters:
            request = request.only(*own)
        primary = "domains" if {"source", "target"} & own.keys() else None
        arguments = compose_known(function, request, primary).completed()
        return function(**arguments, **{name: each for name, each in requests.items() if name in parameters})

    return called


def execute(
    name: str,
    manual: str | None,
    function: Callable[..., object],
    arguments: Sequence[str] | None,
    *,
    prints: bool = True,
    sweep: Action | None = None,
) -> int:
    """Runs a command from the shell, `prints` its result, and gives the exit code."""
    parser = argparse.ArgumentParser(
        f"uda-seg {name}", description=manual, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder with config groups of your own")
    if sweep:
        parser.add_argument("-m", "--multirun", action="store_true", help="one run for each combination of values")
        parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the config, and stop")
    parsed = parser.parse_intermixed_args(arguments)
    request = Request(parsed.overrides, parsed.config_dir)

    try:
        if sweep and parsed.cfg:
            _show(request)
        elif sweep and parsed.multirun:
            sweep(request)
        elif (result := function(*parsed.overrides, config_dir=parsed.config_dir)) is not None and prints:
            print(result)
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

    from uda_seg.config.training import training_config

    print(yaml.safe_dump(training_config(request).plain(), sort_keys=False, allow_unicode=True))
