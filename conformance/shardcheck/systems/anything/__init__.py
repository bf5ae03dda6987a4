"""The target `any`, which stands for whatever an implementation makes."""
