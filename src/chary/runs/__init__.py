"""Run folders, and the files in them."""

from chary.runs.folder import RunFolder, load_model, load_policy, read_manifest

__all__ = ["RunFolder", "load_model", "load_policy", "read_manifest"]
