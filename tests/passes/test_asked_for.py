"""Nothing that the user names is dropped without a word."""

import json
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from onnx import helper

import crossrig
from crossrig.cases.suite import Job
from crossrig.cli.project_file import read_settings
from crossrig.params.checkpoints import checkpoint_files
from crossrig.suites.models.discovery import plan
from tests.calls.fixtures import program

CHECK = ("check", "--device=x86_64")


@pytest.mark.parametrize(
    "words",
    [
        "run --device x86_64 --device armv7 /bin/true",
        "run --device x86_64,armv7 /bin/true",
        "replay --device x86_64 --device armv7 x.json",
        "hold --lab a.toml --lab b.toml x86_64",
    ],
)
def test_a_second_device_or_lab_is_refused(cli, words):
    done = cli(*words.split())
    assert done.returncode == 2
    assert "once for each" in done.stderr


@pytest.mark.slow
def test_run_picks_a_device_that_can_run_the_program(monkeypatch, tmp_path):
    from crossrig.cli import main
    from crossrig.lab import api

    monkeypatch.setattr(api._shuffler, "sample", lambda devices, _: list(devices))
    built = str(program("powerpc"))
    assert main(["run", "--device", "big-endian", built]) == main(["run", built])


@pytest.mark.parametrize(
    "name",
    [
        "[tool.Crossrig]", "[tools.crossrig]", "[crossrig]", "[tool.cross-rig]", "[Tool.crossrig]",
        "[tool.cross_rig]", "[tool.crosrig]", '["tool.crossrig"]', "[tool.pytest.crossrig]",
        "[[tools.crossrig]]", "[tool.crossrig-check]", "[tool.crossrig]\n[tool.CROSSRIG]",
    ],
)  # fmt: skip
def test_a_misnamed_table_is_an_error(tmp_path, name):
    (tmp_path / "pyproject.toml").write_text(f'{name}\nsubject = "x.c"')
    with pytest.raises(crossrig.InputError, match=r"Rename it \[tool.crossrig\]"):
        read_settings(tmp_path / "pyproject.toml")


def test_crossrig_as_a_dependency_is_no_misnamed_table(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.uv.sources]\ncrossrig = {path = ".."}\n[dependency-groups]\ncrossrig = ["numpy"]\n'
        '[project.entry-points.crossrig]\nplugin = "mine"\n[tool.cross]\ntoolchain = "x"'
    )
    assert read_settings(tmp_path / "pyproject.toml") == {}


def test_hidden_settings_do_not_lead_to_the_reference_runtime(cli, tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text('[tool.crossrig]\nSubject = "x.c"\nseed = 3')
    (tmp_path / "py").mkdir()
    nearer = tmp_path / "py/pyproject.toml"
    for text in ("[project]", '[tool.crossrig]\nprofile = "default"'):
        nearer.write_text(text)
        done = cli(*CHECK, "--suite=platform", cwd=nearer.parent)
        assert done.returncode == 2
        assert f"Run from {tmp_path}, or give --subject" in done.stderr
    read_settings(nearer, frozenset({"subject"}))
    assert "which sets seed" in capsys.readouterr().err
    nearer.write_text("[tool.crossrig]")
    assert read_settings(nearer) == {}


def save_model(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())


def test_every_model_in_a_folder_is_found(tmp_path):
    names = ["model.onnx", "B.ONNX", "bert/bert.onnx", "a/b/model.onnx", "a/b/int8.onnx", "c.ort"]
    for name in names:
        save_model(tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "model.onnx.data").touch()
    entries = [entry for part in plan(Job(models=(str(tmp_path),))).values() for entry in part]
    assert sorted(entry.source.file for entry in entries) == sorted(
        tmp_path / name for name in names
    )
    assert [entry.source.file.name for entry in entries if entry.lacking] == ["c.ort"]


@pytest.mark.parametrize("name", ["B.ONNX", "gpt/onnx/model.onnx", "b.onnx.part"])
def test_a_file_that_only_looks_like_a_model_is_an_error(tmp_path, name):
    save_model(tmp_path / "a.onnx")
    save_model(tmp_path / name)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(crossrig.InputError, match=name):
        plan(Job(models=(str(tmp_path),)))


def save(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {path.stem: np.ones(3, "f4")}
    path.write_bytes(crossrig.save_param_dict(tensors, format=path.suffix[1:].lower()))
    return path


def write_index(folder, files):
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {file.stem: file.name for file in files}}))
    return index


@pytest.mark.parametrize("suffix", ["safetensors", "gguf"])
def test_a_shard_stands_for_its_whole_model(tmp_path, suffix):
    files = [save(tmp_path / f"model-0000{n}-of-00003.{suffix}") for n in (1, 2, 3)]
    for asked in ([files[1]], [tmp_path], files):
        assert sorted(map(Path, checkpoint_files(map(str, asked)))) == files
    files[2].unlink()
    for asked in (files[0], tmp_path):
        with pytest.raises(crossrig.InputError, match=f"{files[2].name}. Fetch the rest"):
            checkpoint_files([str(asked)])


def test_an_index_is_followed_but_not_trusted(tmp_path):
    files = [save(tmp_path / f"{name}.safetensors") for name in "ab"]
    index = write_index(tmp_path, files)
    assert checkpoint_files([str(files[0])]) == [str(index)]
    assert checkpoint_files([str(tmp_path)]) == [str(tmp_path)]
    others = [save(tmp_path / name) for name in ("c.GGUF", "vae/d.safetensors")]
    assert checkpoint_files([str(tmp_path)]) == [str(each) for each in (index, *others)]
    write_index(tmp_path, [save(tmp_path / "m-00001-of-00004.safetensors")])
    with pytest.raises(crossrig.InputError, match="one shard of 4"):
        checkpoint_files([str(index)])


def test_a_renamed_part_of_a_split_gguf(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    for name in "ab":
        writer.add_tensor(name, np.ones(8, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert len(checkpoint_files([str(tmp_path)])) == 2
    renamed = min(tmp_path.iterdir()).rename(tmp_path / "whole.gguf")
    with pytest.raises(crossrig.InputError, match="one of 2 parts"):
        checkpoint_files([str(renamed)])


def test_check_refuses_one_shard_of_four(cli, tmp_path):
    shard = save(tmp_path / "model-00001-of-00004.safetensors")
    done = cli(*CHECK, "--suite=params", "--params", shard)
    assert done.returncode == 2
    assert "Fetch the rest" in done.stderr
