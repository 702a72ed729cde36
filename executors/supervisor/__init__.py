"""The small process that stays with one rank, so that a job outlives its executor.

It uses the standard library alone, and imports everything before it starts: an upgrade cannot reach a running one. So
a new executor meets old supervisors, and all that the two share (`status`, `output` and `control`) is versioned.
"""
