"""Finding what the program is built from and with."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from shardcheck.contract.errors import InputError

SETTING = "LLAMA_CPP_PREFIX"
SYSTEM_PREFIXES = ("~/.local", "/opt/homebrew", "/usr/local", "/usr")
LLAMA_CPP, JSON, COMPILER = "llama.cpp", "nlohmann_json", "cxx-compiler"


@dataclass(frozen=True)
class Installation:
    prefix: Path
    # libllama, in a folder with the ggml libraries.
    library: Path

    @property
    def version(self) -> str:
        """Its build number, where conda has recorded one."""
        records = self.prefix.glob(f"conda-meta/{LLAMA_CPP}-*.json")
        return next((record.name.split("-")[1] for record in records), "")


def cache_folder() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "shardcheck/llama-cpp"
    )


def own_prefix(package: str) -> Path:
    """Where the set-up command installs a package."""
    return cache_folder() / package


def find_llama_cpp() -> Installation | None:
    if not (setting := os.environ.get(SETTING)):
        return next(filter(None, map(_installation_in, _prefixes(LLAMA_CPP))), None)
    if found := _installation_in(Path(setting).expanduser().absolute()):
        return found
    raise InputError(
        f"{SETTING}: {setting} does not hold include/llama.h and a shared lib/libllama; "
        "name the folder that llama.cpp was installed into, or unset it and run `shardcheck setup-llama-cpp`"
    )


def find_json(llama_cpp: Installation) -> Path | None:
    """The include folder that holds nlohmann/json."""
    folders = (prefix / "include" for prefix in [llama_cpp.prefix, *_prefixes(JSON)])
    return next((folder for folder in folders if (folder / "nlohmann/json.hpp").is_file()), None)


def find_compiler() -> list[str] | None:
    if setting := os.environ.get("CXX", "").strip():
        try:
            words = shlex.split(setting)
        except ValueError as error:
            raise InputError(f"CXX: {error}") from error
        if not shutil.which(words[0]):
            raise InputError(f"CXX: {words[0]}: no such program")
        return words
    names = ("c++", "g++", "clang++", str(own_prefix(COMPILER) / "bin/c++"))
    return next(([path] for name in names if (path := shutil.which(name))), None)


def _prefixes(package: str) -> list[Path]:
    """Ours comes first, so that what was set up stays in use whichever environment is active."""
    usual = [os.environ.get("CONDA_PREFIX"), sys.prefix, *SYSTEM_PREFIXES]
    return [own_prefix(package), *(Path(prefix).expanduser() for prefix in usual if prefix)]


def _installation_in(prefix: Path) -> Installation | None:
    if not (prefix / "include/llama.h").is_file():
        return None
    libraries = (
        path
        for folder in ("lib", "lib64", "lib/*-linux-*")
        for suffix in ("so", "dylib")
        for path in prefix.glob(f"{folder}/libllama.{suffix}")
    )
    return next((Installation(prefix, path) for path in libraries if path.is_file()), None)
