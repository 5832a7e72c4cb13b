"""Redraws docs/report.svg from a real report, as Chromium lays it out.

Run it from the repository's root: .venv/bin/python -m scripts.report_picture
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from playwright.sync_api import Page

from tests.reports.browser import chromium

ROOT = Path(__file__).parent.parent
WIDTH = 1040
STYLE = (
    "text{font-family:'DejaVu Sans',Verdana,sans-serif}"
    ".m{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace}.b{font-weight:600}"
)


def draw(page: Path, last: str) -> str:
    """`last` selects the element that the picture ends with."""
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": WIDTH, "height": 800}, color_scheme="light")
        tab.goto(page.as_uri())
        return picture_of(tab, last)


def picture_of(tab: Page, last: str, background: str = "#fff") -> str:
    layout = tab.evaluate(Path(__file__).with_suffix(".js").read_text(), last)
    width = tab.evaluate("innerWidth")
    size = {"width": str(width), "height": str(layout["height"])}
    svg = ElementTree.Element("svg", size, xmlns="http://www.w3.org/2000/svg")
    svg.set("viewBox", f"0 0 {width} {layout['height']}")
    ElementTree.SubElement(svg, "style").text = STYLE
    ElementTree.SubElement(svg, "rect", size, fill=background)
    for shape in layout["shapes"]:
        svg.append(_element(shape))
    ElementTree.indent(svg, "")
    return ElementTree.tostring(svg, "unicode") + "\n"


def _element(shape: dict) -> ElementTree.Element:
    tag, values = "rect", shape
    if "path" in shape:
        move = f"translate({shape['x']:.1f} {shape['y']:.1f})"
        tag, values = "path", {"d": shape["path"], "stroke": shape["stroke"], "transform": move}
        if shape["stroke"] == "none":
            scale = " scale({:.3f} {:.3f})".format(*shape["scale"])
            values = {"d": shape["path"], "fill": shape["fill"], "transform": move + scale}
    elif "text" in shape:
        tag, values = "text", {key: shape[key] for key in ("x", "y", "fill")}
        # The reader's fonts are not these, so each line is fitted to the width that it had.
        values |= {"textLength": shape.get("width"), "lengthAdjust": "spacingAndGlyphs"}
        values["font-size"] = shape["size"]
        values["class"] = " ".join(name[0] for name in ("mono", "bold") if shape.get(name))
    element = ElementTree.Element(tag)
    for key, value in values.items():
        if value:
            element.set(key, value if isinstance(value, str) else f"{round(value, 1):g}")
    element.text = shape.get("text")
    return element


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # A copy, so that the picture shows no path of this machine.
        shutil.copytree(ROOT / "examples/kernels", Path(folder, "examples/kernels"))
        subject = "examples/kernels/buggy.c"
        argv = [sys.executable, "-m", "crossrig", "check", f"--subject={subject}", "--html=p.html"]
        if subprocess.run(argv, cwd=folder, check=False).returncode != 1:
            sys.exit("The buggy example should have failed.")
        page = Path(folder, "p.html")
        (ROOT / "docs/report.svg").write_text(draw(page, "#coverage"), encoding="utf-8")


if __name__ == "__main__":
    main()
