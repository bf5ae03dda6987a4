import numpy as np


class Transposer:
    statements = ("w^T -> kernel",)

    def reshard(self, request):
        return {"rank0/kernel": np.zeros((6, 4), "float32")}
