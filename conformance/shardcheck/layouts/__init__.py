"""How the tensors of a case are cut over a mesh of ranks, and the records that say so."""
