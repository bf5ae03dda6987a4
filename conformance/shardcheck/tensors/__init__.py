"""Dtypes, boxes, digests and files of tensors, and views: what a tensor is made of."""
