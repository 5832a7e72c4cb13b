"""Names the files that get mistaken for weights."""

import re
import struct

from crossrig.core.errors import FormatError
from crossrig.params.source import FileSource
from crossrig.params.tvm import FILE_MAGIC

HEAD_BYTES = 1024

PICKLE_ADVICE = (
    "Loading a pickle can run any code, so crossrig never does. If you trust the file, load it "
    "with the program that made it and save it as safetensors."
)

_SIGNS = (
    (
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)",
        "it is a Git LFS pointer, not the weights themselves. Run `git lfs pull` in its clone.",
    ),
    (
        rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--|h1|title|\?xml.*<html)",
        "it is an HTML page, probably an error or a login page saved in place of a download. "
        "Check the address and your access, and download it again.",
    ),
    (
        rb"\s*<\?xml",
        "it is an XML page, probably a server's error saved in place of a download.",
    ),
    (
        rb"\x80[\x02-\x05]",
        f"it is a Python pickle, and not one that torch.save wrote. {PICKLE_ADVICE}",
    ),
    (
        re.escape(struct.pack(">Q", FILE_MAGIC)),
        "it is a TVM params file with a byte-swapped magic number: a big-endian machine wrote it "
        "in its own order. The format is little-endian on every host.",
    ),
    (rb"FUGG", "it is a GGUF file with a byte-swapped magic number, which no reader accepts."),
    (rb"lmgg|fmgg|tjgg", "it is in a GGML format older than GGUF. Convert it with llama.cpp."),
    (
        rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d",
        "it is compressed (gzip, zstd, xz or bzip2). Unpack it first.",
    ),
    (rb"\x89HDF", "it is an HDF5 file. Save its weights as safetensors or .npz first."),
)
_MAGICS = (struct.pack("<Q", FILE_MAGIC), b"GGUF", b"\x93NUMPY", b"PK\3\4")


def identify(source: FileSource, expected: str) -> FormatError:
    """The error for a file that is not `expected`."""
    head = source.head(HEAD_BYTES)
    if not head:
        return source.error("the file is empty. If it was downloaded, the download was cut short.")
    for sign, what in _SIGNS:
        if re.match(sign, head):
            return source.error(what)
    if len(head) <= 8 or any(magic.startswith(head) for magic in _MAGICS):
        return source.cut_short("its header")
    return source.error(f"it is not {expected}: no magic number fits. It starts {head[:24]!r}")
