import hashlib
import os

import pytest

import crossrig
from tests.calls.fixtures import program
from tests.support import is_running, wait_until


@pytest.fixture
def run(leased):
    return lambda *args, **options: leased.run(program(leased.target), args, **options)


def test_arguments_and_environment_arrive_as_they_are(run):
    assert run("args", "a b", "$(x)", "", b"\xff").stdout == b"[a b][$(x)][][\xff]"
    done = run("env", "NAME", env={"NAME": "'é'"})
    assert (done.returncode, done.signal, done.stdout, done.stderr) == (
        0,
        None,
        b"",
        "'é'".encode(),
    )


def test_an_exit_status_and_a_signal_are_told_apart(run):
    assert (run("exit", "135").returncode, run("exit", "135").signal) == (135, None)
    assert (run("bus").returncode, run("bus").signal) == (-7, "SIGBUS")


def test_large_binary_input_and_output(run):
    data = os.urandom(5_000_001)
    assert run("cat", stdin=data).stdout == data
    assert run("exit", "3", stdin=data).returncode == 3
    done = run("copy", "in/a", "b", inputs={"in/a": data}, outputs=["b", "missing"])
    assert done.files == {"b": data}
    assert run("copy", "a", "b", inputs={"a": b""}, outputs=["b"]).files == {"b": b""}


def test_folders_and_globs_go_both_ways(run, tmp_path):
    for name in ("a.bin", "b.txt", "sub/c.bin"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(name)

    def back(inputs, *outputs):
        return sorted(run("exit", "0", inputs=inputs, outputs=outputs).files)

    folder = [tmp_path / "data"]
    assert back(folder, "data") == ["data/a.bin", "data/b.txt", "data/sub/c.bin"]
    assert back(folder, "data/*.bin", "data/a.bin") == ["data/a.bin"]
    assert back(folder, "**/*.bin", "*.txt") == ["data/a.bin", "data/sub/c.bin"]
    assert back([f"{tmp_path}/data/**/*.bin"], "*") == ["a.bin", "sub/c.bin"]
    assert back({"in": f"{tmp_path}/data/*.txt"}, "in/") == ["in/b.txt"]
    with pytest.raises(crossrig.InputError, match="matches no file"):
        back([f"{tmp_path}/*.none"])


@pytest.mark.slow
def test_the_command_takes_folders_and_globs(cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("text")
    flags = "--input=res=data", "--output=res", "--output=res=copy", "--output=res/b*=some"
    done = cli("run", *flags, program("powerpc"), "copy", "res/a", "res/b", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    files = {str(p.relative_to(tmp_path)) for p in tmp_path.glob("*/*") if p.read_text() == "text"}
    assert files == {"data/a", "res/a", "res/b", "copy/a", "copy/b", "some/b"}


@pytest.mark.slow
def test_links_empty_folders_and_files_come_back_even_after_a_timeout(cli, tmp_path):
    script = tmp_path / "writes"
    script.write_text(
        "#!/bin/sh\nmkdir -p res/empty none; echo a >res/a; ln -s a res/latest\n"
        "echo b >res/$(printf 'caf\\351'); ln -s ../.. res/up; sleep 999\n"
    )
    flags = "--device=x86_64", "--timeout=2", "--output=res=got/", "--output=none"
    done = cli("run", *flags, script, cwd=tmp_path)
    assert done.returncode == 124
    assert {path.name for path in (tmp_path / "got").iterdir()} == {
        "a",
        r"caf\xe9",
        "empty",
        "latest",
    }
    assert (tmp_path / "got/latest").is_symlink()
    assert (tmp_path / "got/latest").read_text() == "a\n"
    assert (tmp_path / "none").is_dir()
    assert "the link got/up is left out" in done.stderr


@pytest.mark.slow
def test_an_output_that_cannot_come_back_is_named(cli, tmp_path):
    (tmp_path / "writes").write_text("#!/bin/sh\nmkdir res; echo a >res/a; mkfifo res/pipe alone\n")
    done = cli("run", "--device=x86_64", "--output=res", "--output=alone", "writes", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "res/a").read_text()) == (1, "a\n")
    for name in ("res/pipe", "alone"):
        assert f"{name} is left out, as it is a FIFO" in done.stderr
    assert "wrote no" not in done.stderr


@pytest.mark.slow
def test_no_output_replaces_another_and_a_whole_path_in_a_link_is_shortened(cli, tmp_path):
    script = "mkdir a b; echo A >a/r; echo B >b/r; ln -s $(pwd -P)/a/r a/latest"
    outputs = "--output=a=got/", "--output=b/r=got/", "--output=a/r=got/"
    done = cli("run", "--device=x86_64", "--on-device", *outputs, "sh", "-c", script, cwd=tmp_path)
    got = {path.name: path.read_text() for path in (tmp_path / "got").iterdir()}
    assert (done.returncode, got) == (0, {"r": "A\n", "r.2": "B\n", "latest": "A\n"})
    assert "b/r is saved as got/r.2" in done.stderr


def test_a_timeout_kills_the_program_and_keeps_its_output(run):
    with pytest.raises(crossrig.Timeout, match="within 2 s") as caught:
        run("hang", timeout=2, inputs={"a": b"so far"}, outputs=["a"])
    assert caught.value.files == {"a": b"so far"}
    assert not is_running(int(caught.value.stdout))


def test_a_timeout_ends_a_program_that_prints_without_pause(run):
    with pytest.raises(crossrig.Timeout):
        run("spew", timeout=0.3, on_output=lambda *_: None)


def test_output_is_streamed_while_the_program_runs(run):
    seen = []

    def stop_at_once(stream, data):
        seen.append(int(data))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("hang", on_output=stop_at_once)
    wait_until(lambda: not is_running(seen[0]))


def test_what_a_script_leaves_in_the_background_is_killed(lab, tmp_path):
    script = tmp_path / "daemons"
    script.write_text(
        "#!/bin/sh\nsleep 999 & echo $!\nsetsid sh -c 'echo $$; touch up; exec sleep 999' &\n"
        "until [ -e up ]; do :; done\n"
    )
    with lab.lease("x86_64") as device:
        done = device.run(script)
    assert done.returncode == 0
    first, second = map(int, done.stdout.split())
    wait_until(lambda: not is_running(first) and not is_running(second))
    with lab.lease("powerpc") as device, pytest.raises(crossrig.BuildError, match="prove nothing"):
        device.run(script)


def test_a_program_for_another_cpu_is_refused_by_name(leased):
    with pytest.raises(
        crossrig.BuildError, match=f"built for s390x, but the device is {leased.target}"
    ):
        leased.run(program("s390x"))


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": {"../a": b""}},
        {"inputs": {"a": b"", "a/b": b""}},
        {"inputs": ["no/such/file"]},
        {"outputs": ["/etc/hostname"]},
        {"outputs": "name"},
        {"env": {"A=B": ""}},
        {"env": {"A": 1}},
        {"timeout": 0},
    ],
    ids=str,
)
def test_bad_input_is_named(run, options):
    with pytest.raises(crossrig.InputError):
        run(**options)


def test_put_gives_the_sha256(leased, tmp_path):
    (tmp_path / "f").write_bytes(b"content")
    digest = hashlib.sha256(b"content").hexdigest()
    assert leased.put(tmp_path / "f") == leased.put(b"content") == digest


@pytest.mark.slow
def test_the_command_finds_a_device_and_exits_as_the_program_did(cli, tmp_path):
    done = cli("run", program("powerpc64"), "args", "--flag", "x y")
    assert (done.returncode, done.stdout) == (0, "[--flag][x y]")
    assert cli("run", program(), "exit", "9").returncode == 9
    assert cli("run", "--stdin", "-", program(), "cat", stdin="piped").stdout == "piped"
    (tmp_path / "a").write_text("data")
    done = cli(
        "run", "--input", "a", "--output", "b=out/c", program(), "copy", "a", "b", cwd=tmp_path
    )
    assert (done.returncode, (tmp_path / "out/c").read_text()) == (0, "data")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "args", "status", "words"),
    [
        ([], ["bus"], 135, "killed by SIGBUS"),
        (["--timeout", "0.5"], ["hang"], 124, "did not end within 0.5 s"),
        (["--device", "armv7"], [], 2, "built for x86_64, but the device is armv7"),
        (["--device", "phone"], [], 3, "no device in the built-in lab matches 'phone'"),
        (["--output", "never"], [], 1, "wrote no never"),
    ],
)
def test_the_command_explains_a_failure(cli, options, args, status, words):
    done = cli("run", *options, program(), *args)
    assert done.returncode == status
    assert words in done.stderr
