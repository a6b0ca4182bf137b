"""Conversion to and from PyTorch. Only this package imports it, and only when it is used."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("to_torch and from_torch need PyTorch: pip install torch")
