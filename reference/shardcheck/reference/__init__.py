"""The reference implementation: check the document, plan, check integrity, execute."""

from shardcheck.reference.manifests import manifest_digest
from shardcheck.reference.resharding import reshard

__all__ = ["manifest_digest", "reshard"]
