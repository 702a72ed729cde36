"""Makes a job look, from inside, like a Slurm batch job."""

import os
import shlex
import shutil
import stat
import sys
from dataclasses import replace
from pathlib import Path

from executors.backends.base import Refused
from executors.protocol import Cause, Launch, NodeReport
from executors.supervisor.spec import Gang, Spec

# What differs between nodes, and so must not travel with `srun`.
_LOCAL = (
    "CUDA_VISIBLE_DEVICES",
    "FAIRHOUR_NODE_NAME",
    "FAIRHOUR_NODE_RANK",
    "FAIRHOUR_SUPERVISOR",
    "PET_NODE_RANK",
    "SLURMD_NODENAME",
    "SLURM_JOB_GPUS",
)


def adapt(spec: Spec, launch: Launch, rank: int, node: NodeReport, *, port: int, control: str, folder: Path) -> Spec:
    """`port` is the one reported: on rank 0 of a gang, the others dial it. `folder` receives the stand-ins."""
    if len(launch.nodes) > 1 and not launch.secret:
        raise Refused(Cause.BAD_JOB, "the portal gave its ranks no secret with which to meet")
    _install(folder, own_user=spec.uid is None)
    env = {"SLURM_JOB_NAME": launch.name} | spec.env | _variables(launch, rank, node)
    env |= {"FAIRHOUR_SUPERVISOR": control, "PATH": f"{folder}:{env.get('PATH', os.defpath)}"}
    gang = Gang(
        rank=rank,
        size=len(launch.nodes),
        address=launch.master_address or node.address,
        port=launch.master_port or port,
        secret=launch.secret,
        local_env={name: env[name] for name in _LOCAL},
        stand_ins=str(folder),
        script_only=env.get("FAIRHOUR_SIGNAL_TO") == "script",
    )
    return replace(spec, env=env, gang=gang)


def _variables(launch: Launch, rank: int, node: NodeReport) -> dict[str, str]:
    # Scripts meet at the first name in the list, and the name of a pretend node leads nowhere.
    hosts = [launch.master_address or node.address, *launch.nodes[1:]] if node.emulated else launch.nodes
    variables = {
        **dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID"], launch.job),
        **dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], ",".join(hosts)),
        **dict.fromkeys(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], len(hosts)),
        **dict.fromkeys(["SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"], 0),
        "SLURMD_NODENAME": hosts[rank],
        "SLURM_CPUS_ON_NODE": launch.cpus,
        "SLURM_JOB_CPUS_PER_NODE": launch.cpus if len(hosts) == 1 else f"{launch.cpus}(x{len(hosts)})",
        "SLURM_MEM_PER_NODE": launch.memory_mb,
        "SLURM_GPUS_ON_NODE": len(launch.gpus),
        "SLURM_JOB_GPUS": ",".join(map(str, launch.gpus)),
    }
    if launch.number > 1:
        variables["SLURM_RESTART_COUNT"] = launch.number - 1
    return {name: str(value) for name, value in variables.items()}


def _install(folder: Path, own_user: bool) -> None:
    python = Path(sys.executable).resolve()
    within_reach = own_user or all(path.stat().st_mode & stat.S_IXOTH for path in (python, *python.parents))
    script = folder / "stand_ins.py"
    folder.mkdir()
    shutil.copyfile(Path(__file__).with_name(script.name), script)
    for name in ("srun", "scontrol"):
        command = shlex.join([str(python) if within_reach else "python3", "-I", "-S", str(script), name])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
