import os

# Megatron would compile its small kernels, which takes minutes.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
