"""A whole cycle, database included, on 1,024 GPUs with 10,000 waiting jobs and then on ten times that.

    DATABASE_URL=postgresql://… python -m benchmarks.scale

It makes and drops databases of its own on that server. Every node has an executor of its own, and every GPU is held.
Before each timed cycle a job ends and another is submitted, so each one starts a job and moves the whole queue up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

from tests.live import new_database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    results = [_measure(scale) for scale in parser.parse_args().scales]
    for name in results[0]:
        figures = "".join(f"{result[name]:>12,.3f}" for result in results)
        print(f"{name:<42}{figures}{results[-1][name] / results[0][name]:>9.1f} ×")


def _measure(scale: int) -> dict[str, float]:
    """In a process of its own, so that its peak memory is its own."""
    with new_database(os.environ["DATABASE_URL"]) as url, tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "DATABASE_URL": url, "FAIRHOUR_HOME": home}

        def manage(*arguments: str) -> bytes:
            return subprocess.run(
                [sys.executable, "manage.py", *arguments], env=env, check=True, stdout=subprocess.PIPE
            ).stdout

        def call(step: str) -> bytes:
            return manage("shell", "--no-imports", "-c", f"from benchmarks import crowd; crowd.{step}")

        manage("migrate")
        call(f"fill({scale})")
        figures: dict[str, float] = json.loads(call("measure()"))
        return figures


if __name__ == "__main__":
    main()
