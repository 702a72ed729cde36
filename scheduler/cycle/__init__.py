"""The live cycle around the engine. Start reading at `run.py`."""
