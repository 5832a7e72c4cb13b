"""Decodes the direct call, if any, that a return address follows."""

from collections.abc import Callable

from crossrig_devices.targets import Target

CALL_BYTES = 8
"""How much code before a return address the decoders need."""


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def _x86(code: bytes, after: int) -> int | None:
    return after + int.from_bytes(code[-4:], "little", signed=True) if code[-5] == 0xE8 else None


def _aarch64(code: bytes, after: int) -> int | None:
    word = int.from_bytes(code[-4:], "little")
    return after - 4 + 4 * _signed(word, 26) if word >> 26 == 0b100101 else None


def _arm(code: bytes, after: int) -> int | None:
    word = int.from_bytes(code[-4:], "little")
    if not after & 1:
        is_call = word >> 24 & 0xF == 0xB or word >> 25 == 0x7D
        return after + 4 + 4 * _signed(word, 24) if is_call else None
    if word & 0xC000F800 != 0xC000F000:  # Thumb's BL and BLX
        return None
    sign, second = word >> 10 & 1, word >> 16
    high = sign << 2 | (1 ^ sign ^ second >> 13 & 1) << 1 | (1 ^ sign ^ second >> 11 & 1)
    return after - 1 + _signed(high << 22 | (word & 0x3FF) << 12 | (second & 0x7FF) << 1, 25)


def _powerpc(code: bytes, after: int) -> int | None:
    word = int.from_bytes(code[-4:], "big")
    return after - 4 + _signed(word - 1, 26) if word & 0xFC000003 == 0x48000001 else None


def _powerpc_little(code: bytes, after: int) -> int | None:
    return _powerpc(code[-4:][::-1], after)


def _s390x(code: bytes, after: int) -> int | None:
    distance = 2 * int.from_bytes(code[-4:], "big", signed=True)
    return after - 6 + distance if code[-6:-4] == b"\xc0\xe5" else None


def _riscv(code: bytes, after: int) -> int | None:
    first, word = int.from_bytes(code[:4], "little"), int.from_bytes(code[4:], "little")
    if first & 0xFFF == 0x097 and word & 0xFFFFF == 0x080E7:  # auipc, then jalr
        return after - 8 + _signed(first & ~0xFFF, 32) + _signed(word >> 20, 12)
    distance = word >> 31 << 20 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
    return after - 4 + _signed(distance, 21) if word & 0xFFF == 0x0EF else None


def _mips(code: bytes, after: int) -> int | None:
    word = int.from_bytes(code[:4], "big")  # A delay slot follows it.
    if word >> 26 == 3:
        return after & 0xF0000000 | (word & 0x3FFFFFF) << 2
    return after - 4 + 4 * _signed(word, 16) if word >> 16 == 0x0411 else None


_DECODERS: dict[str, Callable[[bytes, int], int | None]] = {
    "x86": _x86,
    "a64": _aarch64,
    "arm": _arm,
    "power": _powerpc,
    "power-le": _powerpc_little,
    "z": _s390x,
    "riscv": _riscv,
    "mips32": _mips,
}
"""By `Target.instruction_set`."""


def callee(target: Target, code: bytes, return_address: int) -> int | None:
    """None for a call through a pointer, or on a target with no decoder."""
    decode = _DECODERS.get(target.instruction_set)
    return decode(code, return_address) if decode else None
