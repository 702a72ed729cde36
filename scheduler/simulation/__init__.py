"""Replays a workload through the engine, with no server and no database."""
