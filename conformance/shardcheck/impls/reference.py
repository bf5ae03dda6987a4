"""The reference, as an implementation."""

from importlib.metadata import version
from typing import Any

from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.kit.request import Request
from shardcheck.reference import manifest_digest, reshard


class Reference:
    version = version("shardcheck")
    reads = writes = "*"
    features = EVERYTHING

    def reshard(self, request: Request) -> Any:
        return reshard(request)

    def manifest(self, request: Request) -> Any:
        return {"manifest_digest": manifest_digest(request)}

    def plan(self, request: Request) -> Any:
        from shardcheck.reference.transforms import answer_plan

        return answer_plan(request)

    def load_adapter(self, request: Request) -> Any:
        from shardcheck.reference.adapters import answer_load_adapter

        return answer_load_adapter(request)

    def merge_adapter(self, request: Request) -> Any:
        from shardcheck.reference.adapters import merge_adapter

        return merge_adapter(request)

    def convert_adapter(self, request: Request) -> Any:
        from shardcheck.reference.adapters import answer_convert_adapter

        return answer_convert_adapter(request)

    def blocks(self, request: Request) -> Any:
        from shardcheck.reference.tokens import answer_blocks

        return answer_blocks(request)

    def convert_model(self, request: Request) -> Any:
        from shardcheck.reference.models.converting import convert_model

        return convert_model(request)
