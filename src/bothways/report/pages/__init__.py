"""Self-contained HTML pages. Each result has a module with a function `build_page`, and a template."""

import logging

# Without a handler, Python prints matplotlib's font cache warnings. The application's handlers still receive them.
logging.getLogger("matplotlib").addHandler(logging.NullHandler())
