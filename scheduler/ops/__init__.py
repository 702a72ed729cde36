"""Nodes that drain, get repaired and return by themselves; planned maintenance; idle GPUs. Start at `loop.py`."""
