"""llama.cpp's own LoRA loader, behind a program that speaks the protocol. See docs/reference/llama-cpp.md."""

from shardcheck.impls.llama_cpp.building import command, set_up

__all__ = ["command", "set_up"]
