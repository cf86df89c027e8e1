"""Click keeps only the last value of a flag that is given twice. Here that is an error."""

import copy

import click


def refuse_repeats(command: click.Command, args: list[str], parent: click.Context) -> None:
    """Raise a usage error if a single-valued flag is given two different values."""
    single = [p for p in command.params if isinstance(p, click.Option) and not p.multiple]
    collecting = [copy.copy(parameter) for parameter in command.params]
    for parameter in collecting:
        parameter.multiple = isinstance(parameter, click.Option)
    lenient = click.Command(command.name, params=collecting)
    context = click.Context(lenient, parent, resilient_parsing=True)
    given, _, _ = lenient.make_parser(context).parse_args(list(args))
    for option in single:
        if len(set(given.get(option.name or "", ()))) > 1:
            names = "/".join([option.opts[0], *option.secondary_opts])
            raise click.UsageError(
                f"{names} is given more than once, and takes only one value here.",
                click.Context(command, parent, info_name=command.name),
            )
