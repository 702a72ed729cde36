"""A job that writes down what happens to it, saves when signalled, and runs until the file `finish` exists."""

import os
import signal
import sys
import time
from pathlib import Path

checkpoint = Path(f"checkpoint-{os.environ['FAIRHOUR_JOB_ID']}")


def save(*_):
    checkpoint.write_text(f"attempt {os.environ['FAIRHOUR_ATTEMPT']}")
    print("signalled", time.time(), flush=True)
    sys.exit(0)


signal.signal(signal.SIGTERM, save)
print("resumed from", checkpoint.read_text() if checkpoint.exists() else "nothing", flush=True)
while not Path("finish").exists():
    time.sleep(0.1)
print("finished")
