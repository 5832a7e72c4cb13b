import codecs

import pytest

import crossrig
from crossrig.lab.file import read_lab_file

PLAIN = """\
version = 1

[devices.ppc]
target = "powerpc64"
via = "qemu"  # a comment
tags = ["nightly"]
pool = "ppc"

[devices.rack1]
address = "rack1.example:7357"
token_file = "rack1.token"
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "lab.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_lab_file(path)

    return read


def test_every_key_is_read(read, tmp_path):
    ppc, rack = read(PLAIN)
    assert (ppc.name, ppc.target.name, ppc.via) == ("ppc", "powerpc64", "qemu")
    assert (ppc.tags, ppc.pool) == (("nightly",), "ppc")
    assert (rack.address, rack.target) == ("rack1.example:7357", None)
    assert rack.access.token_file == tmp_path / "rack1.token"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("[devices.ppc", "[Devices.ppc").replace("target", "TARGET"),
        PLAIN.replace("qemu", "QEMU").replace("powerpc64", " PowerPC64 "),
        PLAIN.replace("powerpc64", "ppc64"),
        PLAIN.replace("token_file", "token-file").replace(":7357", ""),
        PLAIN.replace('["nightly"]', '"nightly"').replace("version = 1", ""),
    ],
    ids=range(9),
)
def test_other_ways_to_save_or_type_it_mean_the_same(read, content):
    assert read(content) == read(PLAIN)


@pytest.mark.parametrize("written", ['"--slots 2"', '["--slots", "2"]'])
def test_agent_args_are_text_or_a_list(read, written):
    (spec,) = read(f'[devices.d]\nvia = "local"\nagent_args = {written}')
    assert spec.agent_args == ("--slots", "2")


@pytest.mark.parametrize(
    ("opener", "source", "words"),
    [
        (crossrig.Lab.open, "", "name is empty"),
        (crossrig.Lab.open, "ssh://board", "crossrig deploy ssh://board >> lab.toml"),
        (crossrig.Lab, "lab.toml", "write Lab.open"),
    ],
)
def test_other_ways_to_name_no_lab(opener, source, words):
    with pytest.raises(crossrig.InputError, match=words):
        opener(source)


@pytest.mark.parametrize(
    ("alias", "target"),
    [("arm64", "aarch64"), ("ppc64", "powerpc64"), ("AMD64", "x86_64"), ("armhf", "armv7")],
)
def test_target_aliases(read, alias, target):
    assert read(f'[devices.d]\ntarget = "{alias}"\nvia = "qemu"')[0].target.name == target


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("target", "tagret", 4, "Did you mean 'target'"),
        ("token_file", "tokenfile", 11, "Did you mean 'token_file'"),
        ("[devices.rack1]", "[device.rack1]", 9, "Did you mean 'devices'"),
        ("powerpc64", "mipsel", 4, "little-endian, so it is not mips"),
        ("powerpc64", "powerpc46", 4, "Did you mean 'powerpc"),
        ('"qemu"', '"telnet://x"', 5, "via"),
        ("via = ", "via =\xa0", 5, "\\xa0"),
        ('"qemu"', "5", 5, "should be text"),
        ('"qemu"', "“qemu”", 5, "straight quotes"),
        ('target = "powerpc64"', "", 5, "needs a target"),
        ('via = "qemu"', "", 3, "give either via"),
        ('["nightly"]', "[1]", 6, "or a list of such"),
        ('["nightly"]', '["two words"]', 6, "one word"),
        ('pool = "ppc"', 'agent = "cloud"', 7, "host or device"),
        ('pool = "ppc"', 'Via = "local"', 5, "given twice"),
        ('pool = "ppc"', 'token_file = "t"', 7, "goes with address"),
        ('pool = "ppc"', 'pool = "rack1"', 9, "both a pool and a device"),
        (":7357", ":99999", 10, "not an address"),
        ('token_file = "rack1.token"', "", 10, "add token_file"),
        ('.token"', '.token"\ntls_cert = "c"', 12, "go together"),
        ('.token"', '.token"\ntarget = "armv7"\npool = "ppc"', 13, "interchangeable"),
        ("[devices.rack1]", "[devices.ppc]", 9, "Keep only the newer entry"),
        ("[devices.rack1]", "[devices.PPC]", 3, "same name"),
        ('pool = "ppc"', 'agent_args = ["--slot", "2"]', 7, "unrecognized arguments: --slot"),
        ('pool = "ppc"', 'agent_args = "--slots many"', 7, "not a whole number"),
        ('pool = "ppc"', 'agent_args = ["--slots 2"]', 7, "['--slots', '2']"),
        ('pool = "ppc"', 'agent_args = ["--target=mips"]', 7, "use the key target"),
        ("[devices.rack1]", "[devices.rack1.example]", 9, '[devices."rack1.example"]'),
        ("rack1.token", "C:\\Users\\token", 11, "write / for each backslash"),
        ("version = 1", "version = 2", 1, "version 1"),
        ("version = 1", 'version = "one"', 1, "write version = 1"),
    ],
)
def test_a_mistake_gets_its_line_and_a_remedy(read, old, new, line, words):
    with pytest.raises(crossrig.InputError, match=rf"line {line}\b") as caught:
        read(PLAIN.replace(old, new))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\x00\x80",
        b"devices = 3",
        b"[[devices]]",
        b"a = " + b"[" * 100_000,
        bytes(5 << 20),
    ],
    ids=range(6),
)
def test_what_is_no_lab_file_is_refused(read, content):
    with pytest.raises(crossrig.InputError, match=r"lab\.toml"):
        read(content)
