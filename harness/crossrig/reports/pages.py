"""The settings of every HTML template, in reports and on the hub."""

from typing import Any

import jinja2
from markupsafe import Markup

from crossrig.core.text import printable


def html_templates(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        auto_reload=False,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _visible(value: Any) -> Any:
    """Every value passes through this, and is then escaped."""
    return value if isinstance(value, Markup) else printable(str(value))
