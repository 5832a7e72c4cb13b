import contextlib

import pytest

import crossrig
from crossrig.lab.groups import find_groups
from crossrig.lab.inventory import Inventory
from tests.support import BUILT_IN, free_port, write_lab


@pytest.fixture
def mixed(open_lab):
    return open_lab(
        ppc={"target": "powerpc64", "via": "qemu", "tags": ["Nightly"]},
        old={"target": "powerpc", "via": "qemu"},
        phone1={"target": "aarch64", "via": "qemu", "pool": "phones", "tags": ["nightly"]},
        phone2={"target": "aarch64", "via": "qemu", "pool": "phones"},
        desk={"target": "x86_64", "via": "local"},
    )


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("ppc", "ppc"),  # A name, though it is also an alias of powerpc.
        ("target=ppc", "old"),
        ("ARM64", "phone1 phone2"),
        ("phones", "phone1 phone2"),
        ("nightly", "ppc phone1"),
        ("big-endian and 32-bit", "old"),
        ("not emulated", "desk"),
        ("desk or nightly and big-endian", "ppc desk"),
        ("(desk or nightly) and not big-endian", "phone1 desk"),
        ("old, desk", "old desk"),
    ],
)
def test_selecting(mixed, selector, names):
    assert mixed.names(selector) == names.split()


@pytest.mark.parametrize("selector", ["", "a b", "a and", "(a", "colour=red", "(" * 5000, 7])
def test_a_selector_that_cannot_be_read(mixed, selector):
    with pytest.raises(crossrig.InputError, match="selector"):
        mixed.names(selector)


@pytest.mark.parametrize(
    ("selector", "words"),
    [("nighty", "Did you mean 'nightly'"), ("mipsel", "little-endian"), ("s390x", "Add such")],
)
def test_a_selector_that_matches_nothing(mixed, selector, words):
    with pytest.raises(crossrig.DeviceUnavailable, match=words):
        mixed.lease(selector)


def test_each_item_of_a_list_must_match_even_beside_parentheses(mixed, open_lab):
    with contextlib.closing(Inventory.open(open_lab.path, None)) as inventory:
        lanes = find_groups(inventory, ["desk, old and (s390x, nightly)"])
    assert [(lane.name, bool(lane.problem)) for lane in lanes] == [
        ("desk", False),
        ("old and (s390x, nightly)", True),
    ]


def test_selectors_to_lease_may_come_from_a_generator(lab):
    with lab.lease_many(name for name in ["x86_64"]) as devices:
        assert [device.name for device in devices] == ["x86_64"]


def test_naming_a_target_adds_it_to_the_built_in_lab(lab):
    assert lab.names("s390x") == ["s390x"]
    assert lab.names() == BUILT_IN
    assert lab.names("big-endian") == ["powerpc64", "powerpc"]


def test_tags_come_from_probing(open_lab, start_agent):
    agent = start_agent("--via", "qemu", "--target", "powerpc")
    lab = open_lab(board=agent.entry(), desk={"via": "local"})
    assert lab.names("big-endian and emulated") == ["board"]
    assert lab.names("x86_64") == ["desk"]


def test_a_device_that_cannot_be_probed_is_not_ruled_out(open_lab, tmp_path):
    (tmp_path / "token").write_text("t")
    lab = open_lab(dark={"address": f"127.0.0.1:{free_port()}", "token_file": "token"})
    assert lab.names("big-endian") == lab.names("not big-endian") == ["dark"]


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("d", {"tags": ["big-endian"]}, "tagged big-endian, but it is"),
        ("d", {"tags": ["powerpc"]}, "tagged powerpc, but it is"),
        ("powerpc64", {}, "this machine is x86_64, not powerpc64"),
    ],
)
def test_a_lab_file_cannot_pass_one_cpu_off_as_another(open_lab, name, keys, words):
    with pytest.raises(crossrig.DeviceUnavailable, match=words):
        open_lab(**{name: {"via": "local", **keys}}).lease()


def test_a_target_equals_its_name_and_selects(lab):
    with lab.lease("x86_64") as device:
        assert device.target == "x86_64"
        assert device.target in {"x86_64", "armv7"}
        assert device.target != "armv7"
    assert lab.names(device.target) == ["x86_64"]


@pytest.mark.parametrize(
    ("other", "chosen", "problem"),
    [
        ({"via": "qemu", "target": "powerpc"}, ["x86_64", "powerpc"], "unlike devices"),
        ({"via": "local", "tags": ["big-endian"]}, [], "tagged big-endian"),
        ({"address": "127.0.0.1", "token_file": "none"}, ["x86_64", "big-endian"], "token file"),
        ({"address": "127.0.0.1", "token_file": "none"}, ["desk", "other"], "token file"),
        ({"address": "127.0.0.1", "token_file": "none"}, ["p"], None),
    ],
)
def test_a_pool_stands_in_only_for_a_like_device_that_is_down(tmp_path, other, chosen, problem):
    path = tmp_path / "lab.toml"
    write_lab(path, desk={"via": "local", "pool": "p"}, other={**other, "pool": "p"})
    with contextlib.closing(Inventory.open(path, None)) as inventory:
        problems = [lane.problem for lane in find_groups(inventory, chosen) if lane.problem]
    assert [problem in each for each in problems] == ([True] if problem else [])
