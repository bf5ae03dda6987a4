"""These are the causes that the judge and `diff` can name. Their reports carry the keys."""

from typing import Any, NamedTuple, TypeAlias

# One of the `hints` of schemas/diff.schema.json. A rule leaves the names `a` and `b` to the engine.
Hint: TypeAlias = dict[str, Any]


class Finding(NamedTuple):
    # A key of CAUSES, or empty.
    cause: str
    # What was seen. It follows the tensor's name in a sentence, and may hold for many tensors.
    detail: str
    # What that came to in one of them.
    example: str = ""
    # The same as data, if one of the engine's own rules found it.
    hint: Hint | None = None

    @property
    def is_only_a_cast(self) -> bool:
        """The mildest of faults, which must not hide any other."""
        return self.cause in ("dtype_changed", "cast_skipped")

    def said_of(self, subject: str) -> str:
        return f"{subject} {self.detail}" + f" ({self.example})" * bool(self.example)


CAUSES = {
    "shard_order": "shards joined or handed out in the wrong order",
    "shifted": "read or written at the wrong offset",
    "permuted": "axes transposed or permuted, or memory read in the wrong order",
    "reordered": "rows, heads or fused parts in the wrong order",
    "padding_leaked": "stored padding leaked into the answer",
    "padding_not_zero": "the target's padding was not filled with zeros",
    "unwritten": "a region was never written",
    "other_tensor": "another tensor's data was used",
    "replicas_joined": "replicas were joined as if they were shards",
    "shard_only": "one shard was taken for the whole tensor",
    "shape_changed": "the right elements in the wrong shape",
    "cast_truncated": "a cast truncated instead of rounding to nearest even",
    "cast_ties": "a cast did not round ties to even",
    "kinds_confused": "one kind of float was taken for another of the same width",
    "cast_skipped": "a cast was skipped",
    "dtype_changed": "converted to or through another dtype",
    "special_values": "NaN bits, infinities, subnormals or -0.0 were not kept",
    "scale": "a scale is off by a factor",
    "not_merged": "the adapter was not applied",
    "saved_ignored": "the modules that the adapter saved whole were ignored",
    "expert_delta": "experts did not each get their own delta",
    "tail_not_masked": "the tail was not masked",
    "layer_order": "layers misnumbered: a stage's own number taken for the model's, or stages out of order",
    "expert_order": "experts misnumbered: a rank's own number taken for the model's, or ranks out of order",
    "wrong_cut": "cut for another number of ranks, or along another axis",
    "misnamed": "a name is mapped wrongly",
    "dropped": "tensors were left out",
    "unasked": "tensors that the target does not have were kept",
    "offset": "a constant was added or taken away",
    "scales_dropped": "quantised codes were taken for the weight's values",
    "scales_inverted": "a scale was taken for its inverse: despite its name, weight_scale_inv multiplies",
    "scales_not_cut": "scales or zero points were not cut with their weight",
    "scales_not_fused": "scales or zero points were not fused as their weight was",
    "moments_swapped": "Adam's first and second moments were taken for each other",
    "state_left_behind": "the optimizer's state was not regrouped, cut or ordered as its weight was",
    "step_lost": "the optimizer's step was not carried over",
    "scales_misplaced": "scales do not line up with their blocks: the block size, or the order of their axes",
    "packing_misread": "packed codes or zero points were misread",
    "zero_points": "zero points are off, most often by the one that GPTQ takes from them",
    "beyond_rounding": "quantised values are further from the original than rounding or calibration explains",
    "stale": "the second load did not replace the first",
    "lost_in_sleep": "what no checkpoint holds was not restored when the engine woke",
    "source_changed": "the export works in place on the model's own tensors",
    "config_changed": "the config was rewritten or rebuilt wrongly",
    # Those that logits show.
    "setting_ignored": "a setting is ignored",
    "setting_misread": "a setting is misread",
    "swapped": "two tensors are swapped",
    "transposed": "a matrix is transposed",
    "fused_order": "a fused tensor's parts are in the wrong order",
    "not_loaded": "a tensor is not used",
    "rounded": "weights are rounded to a narrower dtype",
    "norm_offset": "norms are off by one",
    "head_tied": "the head is taken to be the embedding",
    "rotary_order": "q and k have the other rotary order",
    "no_rope": "RoPE is not applied",
    "kv_heads_tiled": "query heads take the wrong KV heads",
    "attention_scale": "attention scores are scaled wrongly",
    "embedding_scale": "the embedding is scaled wrongly",
    "output": "the logits are scaled or shifted",
    "located": "a fault that was traced to one part of the model",
}
