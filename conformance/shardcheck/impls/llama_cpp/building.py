"""Installing what is missing, and building the program into the user's cache folder."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from shardcheck.contract.errors import InputError
from shardcheck.impls.llama_cpp import finding
from shardcheck.impls.llama_cpp.finding import Installation

T = TypeVar("T")

SOURCE = Path(__file__).parent / "source"
# The known failures are those of this build.
SPECS = {finding.LLAMA_CPP: "llama.cpp=9222=cpu*"}


def command() -> list[str]:
    """The program's command line. Raises `InputError` if it has not been set up."""
    llama_cpp = finding.find_llama_cpp()
    if llama_cpp is None:
        raise InputError(
            "--impl=llama-cpp: llama.cpp was not found; run `shardcheck setup-llama-cpp`, "
            f"with {finding.SETTING} set if you have it installed already"
        )
    if not (program := _program(llama_cpp)).is_file():
        raise InputError(
            f"--impl=llama-cpp: is not yet built for the llama.cpp in {llama_cpp.prefix}; "
            "run `shardcheck setup-llama-cpp`"
        )
    return [str(program), *filter(None, [llama_cpp.version])]


def set_up(say: Callable[[str], None] = print) -> Path:
    """Returns the program. Does only what is not done yet."""
    finding.cache_folder().mkdir(parents=True, exist_ok=True)
    with (finding.cache_folder() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        llama_cpp = _provide(finding.LLAMA_CPP, finding.find_llama_cpp, say)
        if not (program := _program(llama_cpp)).is_file():
            compiler = _provide(finding.COMPILER, finding.find_compiler, say)
            json_headers = _provide(finding.JSON, lambda: finding.find_json(llama_cpp), say)
            say(f"Building against the llama.cpp in {llama_cpp.prefix}")
            _build(program, compiler, llama_cpp, json_headers)
    return program


def _program(llama_cpp: Installation) -> Path:
    """Named after all that went into it, so that a stale one is never run."""
    digest = hashlib.sha256(os.fsencode(llama_cpp.library.resolve()))
    for path in [*sorted(SOURCE.iterdir()), llama_cpp.prefix / "include/llama.h"]:
        digest.update(path.read_bytes())
    return finding.cache_folder() / f"worker-{digest.hexdigest()[:16]}"


def _provide(package: str, find: Callable[[], T | None], say: Callable[[str], None]) -> T:
    if (found := find()) is None:
        _install(package, say)
        if (found := find()) is None:
            raise InputError(f"{finding.own_prefix(package)}: {package} was installed, but cannot be found")
    return found


def _install(package: str, say: Callable[[str], None]) -> None:
    names = (os.environ.get("MAMBA_EXE"), "micromamba", "mamba", os.environ.get("CONDA_EXE"), "conda")
    installer = next(filter(None, map(shutil.which, filter(None, names))), None)
    if installer is None:
        raise InputError(
            f"{package} was not found, and there is no micromamba, mamba or conda to install it with; "
            f"install one of them, or {package} itself (see docs/reference/llama-cpp.md)"
        )
    prefix, spec = finding.own_prefix(package), SPECS.get(package, package)
    say(f"Installing {spec} from conda-forge into {prefix}")
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        _run([installer, "create", *options, spec], f"installing {spec}")
    except BaseException:
        # Half an installation would pass for a whole one the next time.
        shutil.rmtree(prefix, ignore_errors=True)
        raise


def _build(program: Path, compiler: list[str], llama_cpp: Installation, json_headers: Path) -> None:
    libraries = llama_cpp.library.parent
    with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
        built = Path(scratch, program.name)
        arguments = [
            *("-std=c++17", str(SOURCE / "worker.cpp"), "-o", str(built)),
            *(f"-I{llama_cpp.prefix / 'include'}", f"-I{json_headers}"),
            *(f"-L{libraries}", "-lllama", "-lggml", "-lggml-base"),
            *("-Xlinker", "-rpath", "-Xlinker", str(libraries)),
        ]
        _run([*compiler, *arguments], f"building against {llama_cpp.prefix}")
        _run([str(built)], "starting the program that was built")
        built.replace(program)


def _run(arguments: list[str], job: str) -> None:
    done = subprocess.run(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if done.returncode:
        log = finding.cache_folder() / "setup.log"
        log.write_bytes(done.stdout)
        lines = done.stdout.decode(errors="replace").strip().splitlines()
        cause = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "no output")
        raise InputError(f"{job} failed with status {done.returncode}: {cause.strip()} (all output: {log})")
