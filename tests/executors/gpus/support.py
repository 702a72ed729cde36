"""A stand-in nvidia-smi whose answer a test can change."""

import os


def gpu(bus, more=""):
    return f"""<gpu id="00000000:{bus}:00.0"><product_name>H100</product_name><uuid>GPU-{bus}</uuid>
        <fb_memory_usage><total>81559 MiB</total></fb_memory_usage>
        <utilization><gpu_util>7 %</gpu_util></utilization>{more}</gpu>"""


def document(*gpus):
    return f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>"


class NvidiaSmi:
    def __init__(self, folder, monkeypatch):
        self.program = folder / "bin" / "nvidia-smi"
        self.program.parent.mkdir()
        self.answer = folder / "answer.xml"
        self.script = folder / "script"
        self.program.write_text(f"#!/bin/sh\n. {self.script}\n")
        self.program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{self.program.parent}:{os.environ['PATH']}")
        # An empty library hides the real one, on a machine that has GPUs.
        (self.program.parent / "libnvidia-ml.so.1").touch()
        monkeypatch.setenv("LD_LIBRARY_PATH", str(self.program.parent))

    def shows(self, *gpus):
        self.answer.write_text(document(*gpus))
        self.does(f"cat {self.answer}")

    def does(self, script):
        self.script.write_text(script)
