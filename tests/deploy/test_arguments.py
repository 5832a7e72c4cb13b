import pytest


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["qemu"], "ssh://HOST or adb://SERIAL"),
        (["ssh://board", "--name=a b"], "a device's name"),
        (["ssh://board", "--target=mipsel"], "little-endian"),
        (["ssh://board", "--port=70000"], "--port"),
        (["ssh://board", "--address=board"], "--tls"),
        (["ssh://board", "--agent-args=--slots many"], "whole number"),
        (["ssh://board", "--agent-args=--slots '2"], "quotation"),
        (["ssh://board", "--agent-args=--listen=board:1"], "use --address"),
    ],
)
def test_bad_arguments_are_refused_before_any_tool_runs(cli, tmp_path, args, complaint):
    done = cli("deploy", *args, env={"PATH": str(tmp_path)})
    assert done.returncode == 2
    assert complaint in done.stderr
