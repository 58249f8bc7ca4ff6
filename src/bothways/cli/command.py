"""A Typer command with sections in its help, and clear errors for repeated options and unquoted values."""

from typing import Any

from typer.core import TyperCommand

from bothways.cli.options import Section
from bothways.cli.parameters import spell_parameters, use_options
from bothways.errors import InputError, SettingError, format_list


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", *Section)}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if parameter.param_type_name == "argument":
                rows["Arguments"].append((parameter.metavar, parameter.help))
            else:
                rows[parameter.rich_help_panel or Section.MAIN].append(parameter.get_help_record(ctx))
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, extra, order = self.make_parser(ctx).parse_args(list(args))
        if sum(option.name == "labels" for option in order) > 1:  # the parser would silently use only the last value
            raise InputError("--labels is given more than once. Give it once, with commas: --labels negative,positive.")
        if extra and "labels" in values:
            raise InputError(
                f"{format_list(extra)} belongs to no option. Join labels with commas, and put quotes around a value "
                "that has spaces: --labels 'very bad,good'."
            )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with use_options(self.params):
            try:
                return super().invoke(ctx)
            except InputError as error:
                # An invalid value that no option supplied came from a task file, so the message names its key.
                if isinstance(error, SettingError) and ctx.params.get(error.args[0]) in (None, (), []):
                    raise
                raise InputError(spell_parameters(str(error))) from None
