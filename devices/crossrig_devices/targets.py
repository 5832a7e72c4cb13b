"""The table of targets and their CPUs. A new target, CPU or feature is one more row.

A target is an ABI, and a CPU is one model of it, with features. Every fact about either is a field
of its row. Other code reads the field, and never compares a name.

Machine code is written in hex, in groups. Each group is stored in the target's byte order.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from crossrig_devices.errors import InputError

ByteOrder = Literal["little", "big"]


@dataclass(frozen=True)
class Feature:
    """Instructions that only some of a target's CPUs have. Its name is a tag of those devices."""

    name: str
    cpuinfo: str
    """A regular expression for the word that shows it in /proc/cpuinfo."""
    code: str
    """One of its instructions, as machine code. An emulator is probed by running it."""
    length_code: str = ""
    """For vectors whose length varies: a program that exits with their count of 64-bit lanes."""
    length_file: str = ""
    """Where Linux gives that length, in bytes."""
    _: KW_ONLY
    options: str = ""
    """A regular expression for the options of a target attribute that it stands for, besides its
    name. Among them are those for instructions that came with it, and are not probed apart."""


@dataclass(frozen=True)
class Extension:
    """Instructions that code may ask for, but that are no tag and no part of a claim to a model.

    Chips of one model differ in these. So they are known only of this machine and of qemu's models.
    """

    name: str
    cpuinfo: str
    options: str = ""
    """Both are as for a `Feature`."""


@dataclass(frozen=True)
class Cpu:
    """One model of a target."""

    name: str
    qemu: str
    """What qemu's -cpu calls it. Empty for one of `Target.other_cpus`."""
    features: tuple[str, ...]
    """It lacks the rest of its target's."""
    flags: tuple[str, ...]
    """Make GCC and Clang compile for its features."""
    zig: str
    """The same, as zig's -mcpu."""
    vector_bits: int = 0
    """The length of its vectors, if that varies among the target's CPUs."""
    qemu_system: str = ""
    """What qemu-system's -cpu calls it, where that differs."""
    _: KW_ONLY
    qemu_newer: str = ""
    """What to try if qemu refuses `qemu`, where later releases spell the model differently."""
    page_bytes: int = 0
    """The size of its pages, if that is not the usual one."""
    quirk: str = ""
    """What sets it apart, if its features do not."""
    extensions: tuple[str, ...] = ()
    """Those that qemu's model has. Its `flags` ask for none that a chip may lack."""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class VirtualMachine:
    """How qemu-system boots Linux for a target."""

    emulator: str
    emulator_package: str
    machine: str
    cpu: str
    """The one of the target's CPUs that it has by default."""
    console: str
    kernel_package: str
    kernel_file: str
    """Where a build of Linux leaves the image that qemu boots."""
    kernel_magic: tuple[tuple[int, bytes], ...] = ()
    """An image that is not ELF has one of these runs of bytes, at its offset."""
    network: str = "virtio-net-pci,romfile="
    random: str = "virtio-rng-pci"


@dataclass(frozen=True, eq=False)
class Target:
    """An architecture and ABI, and what each tool calls it. It equals its name."""

    name: str
    byteorder: ByteOrder
    pointer_bits: int
    elf_machine: int
    gnu_triple: str
    zig_triple: str
    qemu: str
    debian: str
    aliases: tuple[str, ...] = ()
    _: KW_ONLY

    # How the CPU and its ABI behave.
    instruction_set: str = ""
    """Picks the decoder of call instructions that checks a backtrace."""
    signed_char: bool = False
    """Whether plain `char` is signed."""
    float_quirks: tuple[str, ...] = ()
    """Known ways in which correct float code differs here: "x87" or "legacy-nan"."""
    strict_alignment: bool = False
    """Whether a misaligned access may trap. Elsewhere, code may rely on such accesses."""
    always_has_vectors: bool = False
    """Whether every such CPU has a vector unit that the `simd` backend can use."""
    plain_cpu_flags: str = ""
    """A regular expression for the flags that choose a CPU with none of its `features`."""
    vector_flags: tuple[str, ...] = ()
    """Compiler flags that turn on the vector unit, where the baseline has none."""
    vectors_flush_subnormals: bool = False
    """Whether the vector unit takes subnormal numbers for zero, so scalar code must avoid it."""
    thumb_bit: bool = False
    """Whether bit 0 of a code address picks the instruction encoding, and is not part of it."""
    addresses_under_qemu: int = 0
    """A limit in bytes, where a sanitizer reserves so much that qemu's table of those pages would
    fill this machine's memory. Under the limit, the sanitizer says at once that it cannot start."""

    # How to recognise it.
    narrower: str | None = None
    """The name of the 32-bit target that some of these CPUs also execute."""
    older_machines: tuple[str, ...] = ()
    """Prefixes of `uname -m` for CPUs with the same ELF machine but fewer instructions."""
    little_endian_twins: tuple[str, ...] = ()
    """Names of its little-endian variant, for which a spelling hint would mislead."""
    exit_42_code: str = ""
    """Machine code that exits with status 42, for a `narrower` target or one with features."""
    page_size_code: str = ""
    """Machine code that exits with the size of a page in KiB, for a CPU with `page_bytes`."""
    elf_flags: int = 0
    """The `e_flags` that the kernel wants in the header of that program."""

    # How to build for it.
    clang_flags: tuple[str, ...] = ()
    """What Clang needs beside `--target` to match the cross GCC."""
    intrinsics: str = ""
    """A regular expression for the headers of its vector instructions."""
    path_words: str = ""
    """One for the words by which projects name the files and folders that are for it alone."""
    ndk_triple: str | None = None
    """None if the Android NDK does not build for it."""
    llvm_cpu: str | None = None
    """The first part of TVM's LLVM triple, if that of `gnu_triple` will not do."""
    llvm_options: Mapping[str, object] = field(default_factory=dict)
    """For TVM, where LLVM's defaults for the triple are not those of the Linux toolchains."""
    machine: str = ""
    """What `uname -m` says on it, as CMake and wheels name it."""
    rust_triple: str = ""
    go_arch: str = ""
    """Empty if Go does not build for it."""
    in_debian: bool = False
    """Whether Debian 12 has packages for it, beyond the cross compilers' libraries."""

    features: tuple[Feature, ...] = field(default=(), repr=False)
    """Each comes after those that it builds on."""
    cpus: tuple[Cpu, ...] = field(default=(), repr=False)
    """Together they are TARGET@all."""
    other_cpus: tuple[Cpu, ...] = field(default=(), repr=False)
    """No built-in device is named for these. Code is built for them where a device can run it.
    Their `features` include the extensions that their flags turn on."""
    extensions: tuple[Extension, ...] = field(default=(), repr=False)
    vm: VirtualMachine | None = field(default=None, repr=False)
    """None if `via = "vm"` cannot boot it."""

    built_in_position: int = 0
    """Its place in the built-in lab, from 1. With 0, it is not in that lab."""

    @property
    def multiarch(self) -> str:
        """The folder of its libraries, in Debian's /usr/lib."""
        return self.gnu_triple.replace("i686", "i386")

    @property
    def tags(self) -> tuple[str, str]:
        return f"{self.byteorder}-endian", f"{self.pointer_bits}-bit"

    def cpus_within(self, features: Collection[str]) -> list[Cpu]:
        """The models whose builds a device with these features can run.

        The named ones come first, since code takes their sets of features for granted. Within
        either kind, the plainest come first.
        """
        by_flags: dict[tuple[str, ...], Cpu] = {}
        every = *self.cpus, *self.other_cpus
        for cpu in sorted(every, key=lambda cpu: (not cpu.qemu, len(cpu.features))):
            if set(cpu.features) <= set(features):
                by_flags.setdefault(cpu.flags, cpu)
        return list(by_flags.values())

    def features_for(self, options: str) -> set[str] | None:
        """Those that a target attribute asks for, with any extensions.

        None if it asks for more than has a row.
        """
        found = set()
        known: list[Feature | Extension] = [*self.features, *self.extensions]
        for option in re.split("[,+]", options.lower()):
            if option not in ("", "arch=") and not option.startswith(("no", "tune=", "fpmath=")):
                rows = (f for f in known if option == f.name or re.fullmatch(f.options, option))
                if (feature := next(rows, None)) is None:
                    return None
                found.add(feature.name)
        return found

    def find_cpu(self, name: str) -> Cpu | None:
        return next((cpu for cpu in self.cpus if cpu.name == name.strip().lower()), None)

    def get_cpu(self, name: str) -> Cpu:
        """Like `find_cpu`, but an unknown name is an error that lists the known ones."""
        if not isinstance(name, str):
            raise InputError(f"a CPU is a name such as 'cortex-a53', not {name!r:.80}")
        if cpu := self.find_cpu(name):
            return cpu
        names = [cpu.name for cpu in self.cpus]
        close = difflib.get_close_matches(name.strip().lower(), names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        known = f"Its CPUs are {', '.join(names)}." if names else "It has no models of CPU."
        raise InputError(f"{self} has no CPU {name!r:.80}.{hint} {known}")

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, Target) else other)

    def __hash__(self) -> int:
        return hash(self.name)


_X86_FEATURES = (
    Feature(
        "sse4.2",
        "sse4_2",
        "66 0f 38 37 c0",  # pcmpgtq
        options=r"mmx|s?sse[234]?|sse4\.1|popcnt|crc32|arch=(core2|nehalem|x86-64(-v2)?)",
    ),
    Feature("avx", "avx", "c5 fc 57 c0", options="xsave|arch=sandybridge"),  # vxorps
    Feature("f16c", "f16c", "c4 e2 79 13 c0"),  # vcvtph2ps
    Feature("fma", "fma", "c4 e2 79 b8 c0"),  # vfmadd231ps
    Feature("bmi2", "bmi2", "c4 e2 7b f5 c0"),  # pdep
    Feature(
        "avx2",
        "avx2",
        "c5 fd fe c0",  # vpaddd
        options="bmi|lzcnt|movbe|arch=(haswell|core-avx2|x86-64-v3)",
    ),
    Feature("avx-vnni", "avx_vnni", "c4 e2 79 50 c0", options="avxvnni"),  # vpdpbusd
    Feature(
        "avx512f",
        "avx512f",
        "62 f1 7d 48 fe c0",  # vpaddd
        options="avx512(bw|cd|dq|vl)|evex512|arch=(skylake-avx512|x86-64-v4)",
    ),
    Feature("avx512-vnni", "avx512_vnni", "62 f2 7d 48 50 c0", options="avx512vnni"),  # vpdpbusd
)
_X86_EXTENSIONS = (
    Extension("pclmul", "pclmulqdq"),
    Extension("aes", "aes"),
    Extension("sha", "sha_ni"),
    Extension("vaes", "vaes"),
    Extension("vpclmulqdq", "vpclmulqdq"),
    Extension("gfni", "gfni"),
    Extension("avx512vbmi2", "avx512_vbmi2", "avx512(vbmi|ifma|bitalg|vpopcntdq)"),
    Extension("avx512bf16", "avx512_bf16"),
)
_HASWELL = ("sse4.2", "avx", "f16c", "fma", "bmi2", "avx2")
_CASCADE_LAKE = (*_HASWELL, "avx512f", "avx512-vnni")
_ICE_LAKE = (*_CASCADE_LAKE, "aes", "sha", "vaes", "vpclmulqdq", "gfni", "avx512vbmi2")
_X86_CPUS = (
    Cpu("nehalem", "Nehalem", ("sse4.2",), ("-march=nehalem",), "nehalem"),
    Cpu(
        "haswell",
        # qemu warns at every start of each feature that it cannot emulate.
        "Haswell,-pcid,-x2apic,-tsc-deadline,-hle,-invpcid,-rtm",
        _HASWELL,
        ("-march=haswell",),
        "haswell",
        extensions=("pclmul", "aes"),
    ),
    Cpu(
        "haswell-noavx",
        "Haswell,-pcid,-x2apic,-tsc-deadline,-hle,-invpcid,-rtm,-xsave",
        ("sse4.2", "bmi2"),
        ("-march=nehalem",),
        "nehalem",
        quirk="CPUID has the bits of AVX and AVX2, but the system has turned them off",
        extensions=("pclmul", "aes"),
    ),
)
_X86_OTHER_CPUS = (
    Cpu("sandybridge", "", ("sse4.2", "avx"), ("-march=sandybridge",), "sandybridge"),
    Cpu(
        "avx2-alone",
        "",
        ("sse4.2", "avx", "avx2"),
        ("-mavx2", "-march=sandybridge"),
        "sandybridge+avx2",
    ),
    Cpu("westmere", "", ("sse4.2", "pclmul", "aes"), ("-maes", "-march=westmere"), "westmere+aes"),
    Cpu("haswell-aes", "", (*_HASWELL, "aes"), ("-maes", "-march=haswell"), "haswell+aes"),
    Cpu("haswell-sha", "", (*_HASWELL, "sha"), ("-msha", "-march=haswell"), "haswell+sha"),
    Cpu(
        "avx-vnni", "", (*_HASWELL, "avx-vnni"), ("-mavxvnni", "-march=haswell"), "haswell+avxvnni"
    ),
    Cpu("avx512", "", (*_HASWELL, "avx512f"), ("-march=skylake-avx512",), "skylake_avx512"),
    Cpu("avx512-vnni", "", _CASCADE_LAKE, ("-march=cascadelake",), "cascadelake"),
    Cpu("avx512-bf16", "", (*_CASCADE_LAKE, "avx512bf16"), ("-march=cooperlake",), "cooperlake"),
    Cpu("icelake", "", _ICE_LAKE, ("-march=icelake-client",), "icelake_client"),
)

_A64_FEATURES = (
    Feature("neon", "asimd", "4ea08400", options="simd|fp|crc|arch=armv8-a"),  # add
    Feature("lse", "atomics", "b82003e0", options=r"rdma?|rcpc|arch=armv8\.[12]-a"),  # ldadd
    Feature("fp16", "asimdhp", "4e401400"),  # fadd
    Feature("dotprod", "asimddp", "4e809400"),  # sdot
    Feature(
        "sve",
        "sve",
        "04e0e3e0",  # cntd
        length_code="04e0e3e0 d2800ba8 d4000001",
        length_file="/proc/sys/abi/sve_default_vector_length",
    ),
    Feature("i8mm", "i8mm", "4e80a400"),  # smmla
    Feature("bf16", "bf16", "6e40fc00"),  # bfdot
    Feature("sve2", "sve2", "44807000", options=r"arch=armv(8\.[3-6]|9)-a"),  # sqrdmlah
    Feature("sme", "sme", "d53bd0a0"),  # mrs tpidr2_el0
)
_A64_EXTENSIONS = (
    Extension("crypto", "pmull", "aes|sha2"),
    Extension("sha3", "sha3"),
    Extension("sm4", "sm4"),
)
_CORTEX_A76 = ("neon", "lse", "fp16", "dotprod")
# With -mcpu, a -march in a project's own build would win, wherever it stood.
_CORTEX_A76_FLAGS = ("-march=armv8.2-a+fp16+dotprod+rcpc", "-mtune=cortex-a76")
_A64_CPUS = (
    Cpu(
        "cortex-a53",
        "cortex-a53",
        ("neon",),
        ("-march=armv8-a+crc", "-mtune=cortex-a53"),
        "cortex_a53",
        extensions=("crypto",),
    ),
    Cpu(
        "cortex-a76",
        "cortex-a76",
        _CORTEX_A76,
        _CORTEX_A76_FLAGS,
        "cortex_a76",
        extensions=("crypto",),
    ),
    Cpu(
        "a64fx",
        "a64fx",
        ("neon", "lse", "fp16", "sve"),
        ("-march=armv8.2-a+sve",),
        "a64fx",
        512,
        extensions=("crypto",),
    ),
    *(
        Cpu(
            f"sve{bits}",
            # With SME, a library that prefers it would leave its SVE code untested.
            f"max,sme=off,sve-default-vector-length={bits // 8}",
            (*_CORTEX_A76, "sve", "i8mm", "bf16", "sve2"),
            ("-march=armv8.6-a+dotprod+sve2",),
            "generic+v8_6a+dotprod+sve2",
            bits,
            # The architected algorithm of pointer authentication is very slow to emulate.
            f"max,sme=off,sve{bits}=on,pauth-impdef=on",
            extensions=("crypto", "sha3", "sm4"),
        )
        for bits in (128, 256, 512)
    ),
    Cpu(
        "pages16k",
        "cortex-a76",
        _CORTEX_A76,
        _CORTEX_A76_FLAGS,
        "cortex_a76",
        page_bytes=16384,
        quirk="its pages have 16 KiB",
        extensions=("crypto",),
    ),
)
_A64_OTHER_CPUS = (
    Cpu("crypto", "", ("neon", "crypto"), ("-march=armv8-a+crc+crypto",), "generic+crc+crypto"),
    Cpu(
        "dotprod-crypto",
        "",
        (*_CORTEX_A76, "crypto"),
        ("-march=armv8.2-a+fp16+dotprod+crypto",),
        "generic+v8_2a+fullfp16+dotprod+crypto",
    ),
    Cpu(
        "i8mm",
        "",
        (*_CORTEX_A76, "i8mm", "bf16"),
        ("-march=armv8.2-a+fp16+dotprod+i8mm+bf16",),
        "generic+v8_2a+fullfp16+dotprod+i8mm+bf16",
    ),
    Cpu(
        "sha3",
        "",
        (*_CORTEX_A76, "crypto", "sha3"),
        ("-march=armv8.2-a+fp16+dotprod+crypto+sha3",),
        "generic+v8_2a+fullfp16+dotprod+crypto+sha3",
    ),
)

# A 64-bit kernel may list "asimd" alone, which implies all three.
_ARM_FEATURES = (
    Feature("neon", "neon|asimd", "f2200840", options="fpu=neon|arch=armv7-a"),  # vadd.i32
    Feature("vfpv4", "vfpv4|asimd", "eea00a00", options="fpu=(neon-)?vfpv4"),  # vfma.f32
    Feature("idiv", "idiva|asimd", "e730f010"),  # udiv
)
_ARM_CPUS = (
    Cpu(
        "tegra2",
        "cortex-a9,neon=off",
        (),
        ("-mfpu=vfpv3-d16",),
        "generic+v7a+vfp3d16-neon-d32",
        qemu_newer="cortex-a9,neon=off,vfp-d32=off",
    ),
    Cpu("cortex-a9", "cortex-a9", ("neon",), ("-mfpu=neon",), "cortex_a9+neon"),
    Cpu(
        "cortex-a7",
        "cortex-a7",
        ("neon", "vfpv4", "idiv"),
        ("-march=armv7ve", "-mfpu=neon-vfpv4"),
        "cortex_a7",
    ),
)

# Linux lists no features on POWER but AltiVec, so the rest go by the model. Their names are those
# of the kernel's hardware capabilities.
_ALTIVEC = Feature("altivec", "altivec", "100004c4")  # vxor
_POWER_FEATURES = (
    _ALTIVEC,
    Feature("vsx", r"power([7-9]|1\d)\w*", "f00004d0"),  # xxlxor
    Feature(
        "arch_2_07",
        r"power([89]|1\d)\w*",
        "100000c0",  # vaddudm
        options="cpu=power8|power8-vector|crypto",
    ),
    Feature(
        "arch_3_00", r"power(9|1\d)\w*", "f00f076c", options="cpu=power9|power9-vector"
    ),  # xxbrw
    Feature("arch_3_1", r"power1\d\w*", "7c630136", options="cpu=power10"),  # brw
    Feature("mma", r"power1\d\w*", "7c030162"),  # xxsetaccz
)
_POWER8 = ("altivec", "vsx", "arch_2_07")
_POWER_CPUS = (
    Cpu("power8", "power8", _POWER8, ("-mcpu=power8",), "pwr8"),
    Cpu("power9", "power9", (*_POWER8, "arch_3_00"), ("-mcpu=power9",), "pwr9"),
    Cpu(
        "power10",
        "power10",
        (*_POWER8, "arch_3_00", "arch_3_1", "mma"),
        ("-mcpu=power10",),
        "pwr10",
    ),
)
_POWER_EXIT_42 = "38000001 3860002a 44000002"

_ROWS = (
    Target(
        name="x86_64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=62,
        gnu_triple="x86_64-linux-gnu",
        zig_triple="x86_64-linux-musl",
        qemu="x86_64",
        addresses_under_qemu=2 << 40,
        debian="amd64",
        in_debian=True,
        machine="x86_64",
        rust_triple="x86_64-unknown-linux-gnu",
        go_arch="amd64",
        aliases=("amd64", "x86-64", "x64"),
        path_words=r"x86|x64|amd64|s?sse\d*|avx\w*",
        intrinsics=r"(x86|[a-z]mm)intrin\.h",
        instruction_set="x86",
        signed_char=True,
        always_has_vectors=True,
        narrower="i686",
        exit_42_code="b8 0000003c bf 0000002a 0f 05",
        features=_X86_FEATURES,
        cpus=_X86_CPUS,
        other_cpus=_X86_OTHER_CPUS,
        extensions=_X86_EXTENSIONS,
        ndk_triple="x86_64-linux-android",
        built_in_position=1,
    ),
    Target(
        name="i686",
        byteorder="little",
        pointer_bits=32,
        elf_machine=3,
        gnu_triple="i686-linux-gnu",
        zig_triple="x86-linux-musl",
        qemu="i386",
        debian="i386",
        in_debian=True,
        machine="i686",
        rust_triple="i686-unknown-linux-gnu",
        go_arch="386",
        aliases=("i386", "i586", "x86"),
        path_words=r"i[36]86|ia32",
        instruction_set="x86",
        signed_char=True,
        float_quirks=("x87",),
        vector_flags=("-msse2",),
        older_machines=("i386", "i486", "i586"),
        plain_cpu_flags="-march=(i[3-6]86|pentium4)",
        exit_42_code="b8 00000001 bb 0000002a cd 80",
        features=_X86_FEATURES,
        other_cpus=(*_X86_CPUS, *_X86_OTHER_CPUS),
        extensions=_X86_EXTENSIONS,
        ndk_triple="i686-linux-android",
    ),
    Target(
        name="aarch64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=183,
        gnu_triple="aarch64-linux-gnu",
        zig_triple="aarch64-linux-musl",
        qemu="aarch64",
        debian="arm64",
        in_debian=True,
        machine="aarch64",
        rust_triple="aarch64-unknown-linux-gnu",
        go_arch="arm64",
        aliases=("arm64", "arm64-v8a"),
        path_words=r"arm|arm64|aarch64|armv8|neon|neon64|sve2?",
        intrinsics=r"arm_(neon|sve|acle)\.h",
        instruction_set="a64",
        always_has_vectors=True,
        narrower="armv7",
        plain_cpu_flags="-mcpu=(generic|cortex-a(35|53|57|72|73))",
        exit_42_code="d2800540 d2800ba8 d4000001",
        # It steps over the arguments and the environment, and finds AT_PAGESZ.
        page_size_code="910023e1 f8408420 b5ffffe0 f8408420 b5ffffe0 a8c10022 "
        "f100185f 54ffffc1 d34afc00 d2800ba8 d4000001",
        features=_A64_FEATURES,
        cpus=_A64_CPUS,
        other_cpus=_A64_OTHER_CPUS,
        extensions=_A64_EXTENSIONS,
        vm=VirtualMachine(
            emulator="qemu-system-aarch64",
            emulator_package="qemu-system-arm",
            machine="virt",
            cpu="cortex-a76",
            console="ttyAMA0",
            kernel_package="linux-image-cloud-arm64",
            kernel_file="arch/arm64/boot/Image",
            kernel_magic=((56, b"ARM\x64"), (0, b"\x1f\x8b"), (4, b"zimg")),
        ),
        ndk_triple="aarch64-linux-android",
        built_in_position=4,
    ),
    Target(
        name="armv7",
        byteorder="little",
        pointer_bits=32,
        elf_machine=40,
        gnu_triple="arm-linux-gnueabihf",
        zig_triple="arm-linux-musleabihf",
        qemu="arm",
        debian="armhf",
        in_debian=True,
        machine="armv7l",
        rust_triple="armv7-unknown-linux-gnueabihf",
        go_arch="arm",
        aliases=("armhf", "armv7l", "armv7a", "armv8l", "armeabi-v7a"),
        path_words=r"arm|arm32|armv7|neon|neon32",
        intrinsics=r"arm_neon\.h",
        instruction_set="arm",
        strict_alignment=True,
        vector_flags=("-mfpu=neon",),
        vectors_flush_subnormals=True,
        thumb_bit=True,
        older_machines=("armv3", "armv4", "armv5", "armv6"),
        plain_cpu_flags="-mfpu=vfp(v3(-d16)?)?",
        exit_42_code="e3a07001 e3a0002a ef000000",
        elf_flags=0x05000000,  # EABI version 5.
        clang_flags=("-march=armv7-a",),
        ndk_triple="armv7a-linux-androideabi",
        llvm_cpu="armv7a",
        # LLVM would use NEON, which the baseline lacks, and which flushes subnormal numbers.
        llvm_options={"mfloat-abi": "hard", "mattr": ["-neon", "-d32"]},
        features=_ARM_FEATURES,
        cpus=_ARM_CPUS,
        built_in_position=5,
    ),
    Target(
        name="powerpc64",
        byteorder="big",
        pointer_bits=64,
        elf_machine=21,
        gnu_triple="powerpc64-linux-gnu",
        zig_triple="powerpc64-linux-musl",
        qemu="ppc64",
        debian="ppc64",
        machine="ppc64",
        rust_triple="powerpc64-unknown-linux-gnu",
        go_arch="ppc64",
        aliases=("ppc64",),
        path_words=r"powerpc|ppc|ppc64|altivec|vmx",
        instruction_set="power",
        vector_flags=("-maltivec",),
        vectors_flush_subnormals=True,
        narrower="powerpc",
        plain_cpu_flags="-mcpu=(powerpc64|power[4-7])",
        exit_42_code=_POWER_EXIT_42,
        elf_flags=2,  # The second ABI, whose entry point is code and not a descriptor.
        features=_POWER_FEATURES,
        cpus=_POWER_CPUS,
        built_in_position=2,
        llvm_options={"mattr": ["-altivec"]},  # As for NEON on armv7.
    ),
    Target(
        name="powerpc64le",
        byteorder="little",
        pointer_bits=64,
        elf_machine=21,
        gnu_triple="powerpc64le-linux-gnu",
        zig_triple="powerpc64le-linux-musl",
        qemu="ppc64le",
        debian="ppc64el",
        in_debian=True,
        machine="ppc64le",
        rust_triple="powerpc64le-unknown-linux-gnu",
        go_arch="ppc64le",
        aliases=("ppc64le", "ppc64el"),
        path_words=r"powerpc|ppc|ppc64(le)?|power\d+|altivec|vsx",
        intrinsics=r"altivec\.h",
        instruction_set="power-le",
        vectors_flush_subnormals=True,
        exit_42_code=_POWER_EXIT_42,
        elf_flags=2,
        features=_POWER_FEATURES,
        cpus=_POWER_CPUS,
        vm=VirtualMachine(
            emulator="qemu-system-ppc64",
            emulator_package="qemu-system-ppc",
            # x-vof skips the firmware. qemu warns of each of the others that is left on.
            machine="pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,"
            "cap-ccf-assist=off",
            cpu="power9",
            console="hvc0",
            kernel_package="linux-image-powerpc64le",
            kernel_file="vmlinux",
        ),
    ),
    Target(
        name="powerpc",
        byteorder="big",
        pointer_bits=32,
        elf_machine=20,
        gnu_triple="powerpc-linux-gnu",
        zig_triple="powerpc-linux-musleabihf",
        qemu="ppc",
        debian="powerpc",
        machine="ppc",
        rust_triple="powerpc-unknown-linux-gnu",
        aliases=("ppc", "ppc32"),
        instruction_set="power",
        vector_flags=("-maltivec",),
        vectors_flush_subnormals=True,
        little_endian_twins=("ppcle", "powerpcle"),
        plain_cpu_flags="-mcpu=(powerpc|750)",
        exit_42_code=_POWER_EXIT_42,
        features=(_ALTIVEC,),
        cpus=(
            Cpu("g3", "750", (), ("-mcpu=750",), "750"),
            Cpu("g4", "g4", ("altivec",), ("-mcpu=7400", "-maltivec"), "7400"),
        ),
        built_in_position=3,
    ),
    Target(
        name="s390x",
        byteorder="big",
        pointer_bits=64,
        elf_machine=22,
        gnu_triple="s390x-linux-gnu",
        zig_triple="s390x-linux-musl",
        qemu="s390x",
        debian="s390x",
        in_debian=True,
        machine="s390x",
        rust_triple="s390x-unknown-linux-gnu",
        go_arch="s390x",
        path_words=r"s390x?|zarch",
        intrinsics=r"vecintrin\.h",
        instruction_set="z",
        plain_cpu_flags="-march=z(900|10|196|EC12)",
        exit_42_code="a729002a 0a01",
        features=(
            Feature("vx", "vx", "e70000000044", options="zvector|arch=z13"),  # vzero
            Feature("vxe", "vxe", "e700000020e3", options="arch=z14"),  # vfasb
            Feature("vxe2", "vxe2", "e700000020c3", options="arch=z15"),  # vcefb
        ),
        # qemu refuses the real models, some of whose other facilities it lacks.
        cpus=(
            Cpu("z13", "qemu,vxeh=off,vxeh2=off", ("vx",), ("-march=z13",), "z13"),
            Cpu("z15", "qemu", ("vx", "vxe", "vxe2"), ("-march=z15",), "z15"),
        ),
        # GCC has the vector intrinsics, and defines __VEC__, only with a flag of their own.
        other_cpus=(
            Cpu("z13-zvector", "", ("vx",), ("-mzvector", "-march=z13"), "z13"),
            Cpu("z15-zvector", "", ("vx", "vxe", "vxe2"), ("-mzvector", "-march=z15"), "z15"),
        ),
        vm=VirtualMachine(
            emulator="qemu-system-s390x",
            emulator_package="qemu-system-misc",
            machine="s390-ccw-virtio",
            cpu="z15",
            console="ttysclp0",
            kernel_package="linux-image-s390x",
            kernel_file="arch/s390/boot/bzImage",
            kernel_magic=((0x10008, b"S390EP"),),
            network="virtio-net-ccw",
            random="virtio-rng-ccw",
        ),
    ),
    Target(
        name="riscv64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=243,
        gnu_triple="riscv64-linux-gnu",
        zig_triple="riscv64-linux-musl",
        qemu="riscv64",
        debian="riscv64",
        machine="riscv64",
        rust_triple="riscv64gc-unknown-linux-gnu",
        go_arch="riscv64",
        aliases=("rv64",),
        path_words=r"riscv(64)?|rv(64|v)?",
        intrinsics=r"riscv_vector\.h",
        instruction_set="riscv",
        llvm_options={"mabi": "lp64d", "mattr": ["+m", "+a", "+f", "+d", "+c"]},
        plain_cpu_flags="-march=rv64(gc|imafdc)",
        exit_42_code="02a00513 05d00893 00000073",
        features=(
            Feature(
                "rvv",
                r"rv64[a-uwy]*v\w*",
                "0d807557",  # vsetvli
                length_code="0d807557 05d00893 00000073",
                options="v|arch=rv64gcv",
            ),
        ),
        cpus=tuple(
            Cpu(
                f"rvv{bits}",
                f"rv64,v=true,vlen={bits},vext_spec=v1.0",
                ("rvv",),
                ("-march=rv64gcv",),
                "baseline_rv64+v",
                bits,
            )
            for bits in (128, 256, 512, 1024)
        ),
    ),
    Target(
        name="mips",
        byteorder="big",
        pointer_bits=32,
        elf_machine=8,
        gnu_triple="mips-linux-gnu",
        zig_triple="mips-linux-musleabihf",
        qemu="mips",
        debian="mips",
        machine="mips",
        rust_triple="mips-unknown-linux-gnu",
        go_arch="mips",
        aliases=("mipseb",),
        path_words=r"mips(32)?",
        instruction_set="mips32",
        signed_char=True,
        float_quirks=("legacy-nan",),
        strict_alignment=True,
        little_endian_twins=("mipsel",),
        llvm_options={"mcpu": "mips32r2", "mattr": ["+fpxx", "+nooddspreg"]},
    ),
)

TARGETS = {row.name: row for row in _ROWS}
_BY_ANY_NAME = {name: row for row in _ROWS for name in (row.name, *row.aliases)}
_LITTLE_ENDIAN_TWINS = {twin: row.name for row in _ROWS for twin in row.little_endian_twins}


def find_target(name: str) -> Target | None:
    """The target with this name or alias, in any letter case."""
    return _BY_ANY_NAME.get(name.strip().lower())


def get_target(name: str | Target) -> Target:
    """Like `find_target`, but an unknown name is an error that lists the known ones."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str):
        raise InputError(f"a target is a name such as 'powerpc64', not {name!r}")
    if target := find_target(name):
        return target
    spelled = name.strip().lower()
    hint = ""
    if twin := _LITTLE_ENDIAN_TWINS.get(spelled):
        hint = f" It is little-endian, so it is not {twin}, which is big-endian."
    elif close := difflib.get_close_matches(spelled, _BY_ANY_NAME, n=1):
        hint = f" Did you mean {_BY_ANY_NAME[close[0]].name!r}?"
    raise InputError(f"unknown target {name!r}.{hint} The targets are {', '.join(TARGETS)}.")
