"""verl's FSDP merger, as `python -m verl.model_merger merge --backend fsdp` runs it."""

from importlib.metadata import version

from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from shardcheck.contract.errors import refusing
from shardcheck.kit.models import ModelRequest


class Verl:
    version = version("verl")
    reads, writes = "verl-fsdp", "hf"
    output_dtype = "bfloat16"

    def convert_model(self, request: ModelRequest) -> None:
        config = ModelMergerConfig(
            operation="merge",
            backend="fsdp",
            local_dir=str(request.checkpoint),
            hf_model_config_path=str(request.checkpoint / "huggingface"),
            target_dir=str(request.output),
        )
        with refusing(FileNotFoundError):
            FSDPModelMerger(config).merge_and_save()
