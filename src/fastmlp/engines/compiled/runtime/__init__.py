"""Memory planning, threading, and the kernels that Python calls."""
