"""The files of each form: written for a case's source, and read from an answer.

They share no code with the readers of `shardcheck.checkpoints`, so that each can test the other.
A module imports torch only when it is used.
"""

from shardcheck.containers import anything, dcp, hf, megatron, universal, verl, vllm, zero
from shardcheck.containers.saving import Container

CONTAINERS = {
    "hf": Container(hf.write, hf.read),
    "dcp": Container(dcp.write, dcp.read),
    "vllm": Container(vllm.write, vllm.read),
    "megatron": Container(megatron.write_ranks, megatron.read_ranks),
    "megatron-dist": Container(megatron.write_dist, megatron.read_dist),
    "verl": Container(verl.write, verl.read),
    "zero": Container(zero.write, zero.read),
    "universal": Container(universal.write, universal.read),
    "any": Container(hf.write, anything.read),
}
