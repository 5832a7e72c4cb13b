from pathlib import Path

import numpy as np
import pytest

import crossrig

SOURCE = Path(__file__).with_name("unportable.c")
A, C = np.float32([1 + 2**-12, 3]), np.float32([1 + 2**-11, 1])
DEVICES = ["x86_64", "aarch64", "powerpc64"]


def calling(name, *args, contract="fast"):
    def call(device):
        artifact = crossrig.build(
            [SOURCE], target=device.target, cflags=[f"-ffp-contract={contract}"]
        )
        return device.load(artifact).call(name, *args)

    return call


def test_devices_that_agree_give_their_results(lab):
    function = calling("square_minus", A, C, contract="off")
    results = crossrig.compare_devices(function, lab=lab, devices=DEVICES)
    assert {name: each.tolist() for name, each in results.items()} == {
        name: [0, 8] for name in DEVICES
    }


@pytest.mark.parametrize("devices", [DEVICES, DEVICES[::-1]])
def test_fused_multiply_add_is_named_whichever_device_is_first(lab, devices):
    function = calling("square_minus", A, C)
    with pytest.raises(AssertionError, match="fused multiply-add") as caught:
        crossrig.compare_devices(function, lab=lab, devices=devices, inputs=(A, C))
    assert "taking x86_64 as expected" in str(caught.value)
    assert "(inputs[0] * inputs[0]) - inputs[1]" in str(caught.value)
    assert "emulated: " in str(caught.value)
    crossrig.compare_devices(function, lab=lab, devices=devices, atol=1e-7)


def test_what_the_devices_share_is_shown(lab):
    with pytest.raises(AssertionError, match="unsigned char") as caught:
        crossrig.compare_devices(calling("widen", np.int8([5, -10])), lab=lab, devices=DEVICES)
    assert "aarch64, powerpc64 (all unsigned-char, no signed-char)" in str(caught.value)


def test_devices_that_all_refuse_do_not_agree(lab):
    with pytest.raises(AssertionError, match=r"x86_64 gave no answer: .*nothing to widen"):
        crossrig.compare_devices(calling("widen", np.int8([])), lab=lab, devices=DEVICES)


def test_nothing_passes_by_absence(lab):
    with pytest.raises(crossrig.DeviceUnavailable, match="only x86_64"):
        crossrig.compare_devices(lambda device: 1, lab=lab, devices="x86_64")
    with pytest.raises(crossrig.InputError, match="cannot compare None"):
        crossrig.compare_devices(lambda device: None, lab=lab, devices=DEVICES)
