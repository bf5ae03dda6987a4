"""Judging by what a model computes: the probe that makes each part of it show, and the causes of a miss."""
