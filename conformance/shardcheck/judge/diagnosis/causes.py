"""The causes that a diagnosis can name. Reports carry the keys."""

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
    "cast_skipped": "a cast was skipped",
    "dtype_changed": "converted to or through another dtype",
    "special_values": "NaN bits, infinities, subnormals or -0.0 were not kept",
    "scale": "a scale is off by a factor",
    "not_merged": "the adapter was not applied",
    "tail_not_masked": "the tail was not masked",
}
