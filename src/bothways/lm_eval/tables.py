"""The part of pytablewriter that the harness uses.

pytablewriter 0.38 drops headers and digits, and later versions conflict with the required version of chardet.
"""

from collections.abc import Sequence

from tabulate import tabulate


class MarkdownTableWriter:
    headers: Sequence[str] = ()
    value_matrix: Sequence[Sequence[object]] = ()

    def dumps(self) -> str:
        """The harness has formatted the numbers already, and indents the tasks of a group."""
        table = tabulate(self.value_matrix, self.headers, "github", disable_numparse=True, preserve_whitespace=True)
        return f"{table}\n"


LatexTableWriter = MarkdownTableWriter  # the harness fills one, and never prints it
