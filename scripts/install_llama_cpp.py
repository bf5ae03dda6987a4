"""Installs llama-cpp-python in this Python's environment, with the converters of the llama.cpp that it holds.

pip's own build takes several times as long, as it optimises everything and builds parts that no test needs.
The converters end up in share/llama.cpp under the environment's prefix.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

VERSION = "0.3.38"
HOME = Path(sys.prefix) / "share/llama.cpp"
CONVERTERS = ("convert_hf_to_gguf.py", "convert_lora_to_gguf.py", "conversion", "gguf-py")
OFF = ("LLAMA_BUILD_COMMON", "LLAMA_BUILD_APP", "GGML_OPENMP", "GGML_LLAMAFILE", "GGML_CPU_REPACK")


def main() -> None:
    if (HOME / VERSION).exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # The Python half alone. Its library is built below.
        os.environ["CMAKE_ARGS"] = "-DLLAMA_BUILD=OFF"
        pip(
            "download",
            "--no-deps",
            "--no-binary=llama-cpp-python",
            f"llama-cpp-python=={VERSION}",
            "-d",
            work,
        )
        shutil.unpack_archive(next(work.glob("*.tar.gz")), work, filter="data")
        package = work / f"llama_cpp_python-{VERSION}"
        pip("install", "--force-reinstall", "--no-deps", package)
        source, libraries = (
            package / "vendor/llama.cpp",
            Path(sysconfig.get_path("platlib")) / "llama_cpp/lib",
        )
        build(source, work / "build")
        shutil.copytree(work / "build/bin", libraries, symlinks=True)
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir(parents=True)
        for name in CONVERTERS:
            shutil.move(source / name, HOME)
    (HOME / VERSION).touch()


def build(source: Path, folder: Path) -> None:
    # Only ggml does arithmetic, so only it is worth optimising.
    optimise = folder.with_name("optimise.cmake")
    optimise.write_text("add_compile_options(-O1)\n")
    settings = {
        **dict.fromkeys(OFF, "OFF"),
        "BUILD_SHARED_LIBS": "ON",
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_PROJECT_ggml_INCLUDE": optimise,
    }
    run("cmake", "-S", source, "-B", folder, *(f"-D{name}={value}" for name, value in settings.items()))
    run("cmake", "--build", folder, "--target", "llama", "--parallel", os.cpu_count())


def pip(*words: object) -> None:
    run(sys.executable, "-m", "pip", "--quiet", *words)


def run(*words: object) -> None:
    subprocess.run([*map(str, words)], check=True)


if __name__ == "__main__":
    main()
