"""Each format as the suite writes it: field by field, so that any one can be made to lie.

The host's own writers refuse to do that. Tests hold these files against each format's library.
"""

from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.layouts.gguf import Gguf
from crossrig.suites.params.layouts.safetensors import Safetensors
from crossrig.suites.params.layouts.tvm import Tvm

LAYOUTS: dict[str, Layout] = {
    layout.name: layout for layout in (Tvm(), Safetensors(), Gguf("little"), Gguf("big"))
}
