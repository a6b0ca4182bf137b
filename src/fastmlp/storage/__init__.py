"""The model file. docs/model-file.md describes its format."""

from fastmlp.storage.stored import Stored, read, write

__all__ = ["Stored", "read", "write"]
