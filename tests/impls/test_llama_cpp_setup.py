"""What needs no llama.cpp. The rest is in tests/libraries/llama-cpp."""

import sys

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.impls.llama_cpp import command, finding, set_up


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in ("LLAMA_CPP_PREFIX", "CONDA_PREFIX", "MAMBA_EXE", "CONDA_EXE", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(finding, "SYSTEM_PREFIXES", ())
    monkeypatch.setattr(sys, "prefix", str(tmp_path))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def lay_out(prefix, library="lib/libllama.so"):
    for name in ("include/llama.h", "include/nlohmann/json.hpp", library):
        write(prefix / name)
    return prefix


def test_without_llama_cpp_it_says_how_to_set_up():
    with pytest.raises(InputError, match=r"was not found; run `shardcheck setup-llama-cpp`"):
        command()


@pytest.mark.parametrize("setting", ["LLAMA_CPP_PREFIX", "CONDA_PREFIX"])
@pytest.mark.parametrize("library", ["lib64/libllama.so", "lib/x86_64-linux-gnu/libllama.so"])
def test_an_installation_is_found_and_still_needs_building(tmp_path, monkeypatch, setting, library):
    monkeypatch.setenv(setting, str(lay_out(tmp_path / "mine", library)))
    with pytest.raises(InputError, match=r"not yet built for the llama.cpp in .*mine; run"):
        command()


@pytest.mark.parametrize("action", [command, set_up])
def test_a_wrong_setting_is_not_passed_over(tmp_path, monkeypatch, action):
    lay_out(finding.own_prefix("llama.cpp"))
    monkeypatch.setenv("LLAMA_CPP_PREFIX", str(tmp_path / "typo"))
    with pytest.raises(InputError, match=r"LLAMA_CPP_PREFIX: .*typo does not hold include/llama.h"):
        action()


def test_without_an_installer():
    with pytest.raises(InputError, match="no micromamba, mamba or conda"):
        set_up()


def test_a_failed_installation_leaves_nothing_to_be_found(tmp_path):
    write(tmp_path / "conda", '#!/bin/sh\n/bin/mkdir "$5"\necho "error: no space"\necho bye\nexit 3\n')
    with pytest.raises(InputError, match="failed with status 3: error: no space"):
        set_up()
    assert not finding.own_prefix("llama.cpp").exists()
    assert "bye" in (finding.cache_folder() / "setup.log").read_text()


@pytest.mark.parametrize(
    ("compiler", "message"), [("nothing++", r"CXX: nothing\+\+: no such"), ("broken", "building against")]
)
def test_a_failed_build_leaves_no_program(tmp_path, monkeypatch, compiler, message):
    write(tmp_path / "broken", "#!/bin/sh\nexit 1\n")
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("LLAMA_CPP_PREFIX", str(lay_out(tmp_path / "mine")))
    with pytest.raises(InputError, match=message):
        set_up()
    with pytest.raises(InputError, match="not yet built"):
        command()
