"""Runs a job's command in its image, under Podman or Apptainer. The runtime is started as the job's own user."""

import os
import re
import shutil
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from executors.backends.base import Misconfigured, Refused
from executors.gpus import Device
from executors.protocol import Cause, Launch
from executors.supervisor.spec import Container, Spec

RDMA = Path("/dev/infiniband")
CGROUP_V2 = Path("/sys/fs/cgroup/cgroup.controllers")
_WRAPPERS = {
    "podman": ["podman", "podman pause", "exe", "conmon", "crun", "runc", "catatonit", "fuse-overlayfs"],
    "apptainer": ["apptainer", "starter", "starter-suid", "squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs"],
}
# These describe the host, or the machine that the job was submitted from. The image has its own.
_NOT_FOR_THE_IMAGE = re.compile(r"PATH|HOME|LD_LIBRARY_PATH|TMPDIR|(XDG|DBUS|_?CONTAINERS?|APPTAINER|SINGULARITY)_.*")


@dataclass(frozen=True)
class Mount:
    source: PurePosixPath
    target: PurePosixPath
    read_only: bool

    def __str__(self) -> str:
        return f"{self.source}:{self.target}:{'ro' if self.read_only else 'rw'}"


def parse_mount(text: str) -> Mount:
    match = re.fullmatch(r"(/[^:,\0]*)(?::(/[^:,\0]*))?(?::(ro|rw))?", text)
    if not match or ".." in PurePosixPath(match[1]).parts:
        raise ArgumentTypeError(f"the mount {text!r} should be like /data, /data:ro or /data:/mnt:ro")
    return Mount(PurePosixPath(match[1]), PurePosixPath(match[2] or match[1]), match[3] == "ro")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("containers").add_argument
    add("--runtime", choices=[*_WRAPPERS, "none"], help="for jobs with an image (default: the first installed)")
    add("--allow-mount", type=parse_mount, action="append", default=[], metavar="DIR[:ro]", help="repeatable")


class Runtime:
    def __init__(self, options: Namespace) -> None:
        wanted = [options.runtime] if options.runtime else list(_WRAPPERS)
        self.program = next(filter(None, (shutil.which(name) for name in wanted if name != "none")), "")
        if options.runtime in _WRAPPERS and not self.program:
            raise Misconfigured(f"--runtime {options.runtime} is not on the PATH")
        self._allowed: list[Mount] = options.allow_mount

    def adapt(self, spec: Spec, launch: Launch, gpus: Sequence[Device]) -> Spec:
        if not self.program:
            raise Refused(Cause.BAD_NODE, "it has an image, and this node has neither Podman nor Apptainer")
        if launch.slurm:
            raise Refused(Cause.BAD_JOB, "a batch script cannot have an image: start the container from the script")
        if not re.fullmatch(r"[\w/.][^\s\0]*", launch.image):
            raise Refused(Cause.BAD_JOB, f"{launch.image!r} is not the name of an image")
        mounts = dict(map(self._permit, launch.mounts))
        inner = {name: value for name, value in spec.env.items() if not _NOT_FOR_THE_IMAGE.fullmatch(name)}
        inner = {name: value for name, value in inner.items() if re.fullmatch(r"[A-Za-z_]\w*", name)}
        outer = {"PATH": os.environ.get("PATH", os.defpath), "HOME": spec.env["HOME"], "USER": spec.env["USER"]}
        # A working directory is the image's own unless it has been mounted.
        inside = [m.target / os.path.relpath(spec.workdir, m.source) for m in mounts if _under(spec.workdir, m.source)]
        name = Path(self.program).name
        call = _Call(self.program, launch, list(mounts), str(inside[0]) if inside else "", [*filter(_is_real, gpus)])
        fetch, command, env = _podman(call, inner, spec) if name == "podman" else _apptainer(call, inner)
        allowed = {str(mount.source): str(root) for mount, root in mounts.items()}
        container = Container(image=launch.image, fetch=fetch, wrappers=_WRAPPERS[name], mounts=allowed)
        return replace(spec, command=command, env=inner | env | outer, container=container)

    def _permit(self, text: str) -> tuple[Mount, PurePosixPath]:
        try:
            mount = parse_mount(text)
        except ArgumentTypeError as error:
            raise Refused(Cause.BAD_JOB, str(error)) from None
        roots = [root for root in self._allowed if _under(str(mount.source), root.source)]
        if not roots:
            listed = ", ".join(str(root.source) for root in self._allowed) or "nothing"
            raise Refused(Cause.BAD_JOB, f"{mount.source} may not be mounted: this node allows {listed}")
        root = max(roots, key=lambda root: len(root.source.parts))
        return replace(mount, read_only=mount.read_only or root.read_only), root.source


@dataclass(frozen=True)
class _Call:
    program: str
    launch: Launch
    mounts: list[Mount]
    workdir: str
    gpus: list[Device]


_Commands = tuple[list[str], list[str], dict[str, str]]  # To fetch the image, to run the job, and their variables.


def _podman(call: _Call, env: dict[str, str], spec: Spec) -> _Commands:
    """Values travel in the environment, never on a command line that other users could read."""
    image = call.launch.image
    # With systemd as its cgroup manager, Podman would move the container out of the job's cgroup.
    podman = [call.program, "--log-level=error", "--cgroup-manager=cgroupfs"]
    fetch = ["/bin/sh", "-c", '"$@" image exists "$0" || "$@" pull --quiet "$0"', image, *podman]
    command = [*podman, "run", "--rm", "--pull=never", "--log-driver=none", "--sig-proxy=false"]
    command += ["--security-opt=no-new-privileges", "--network=host", "--volume=/dev/shm:/dev/shm", "--ulimit=host"]
    rootless = spec.uid or os.geteuid()
    command += ["--userns=keep-id", "--group-add=keep-groups"] if rootless else []
    if not rootless or CGROUP_V2.exists():  # Elsewhere Podman has no limit to lift, and says so in the job's log.
        command += ["--pids-limit=-1"]
    command += ["--interactive", "--tty"] if call.launch.terminal else []
    command += [f"--device=nvidia.com/gpu={gpu.uuid}" for gpu in call.gpus]
    command += [f"--device={RDMA}"] if RDMA.is_dir() else []
    command += [f"--volume={mount}" for mount in call.mounts]
    command += [f"--workdir={call.workdir}"] if call.workdir else []
    command += [f"--env={name}" for name in env]
    return fetch, [*command, "--entrypoint=", image, *call.launch.command], {}


def _apptainer(call: _Call, env: dict[str, str]) -> _Commands:
    image = call.launch.image
    if "://" not in image and not image.startswith(("/", ".")) and not image.endswith(".sif"):
        image = f"docker://{image}"
    command = [call.program, "--quiet", "exec", "--cleanenv", "--no-eval", "--no-mount=home,cwd,hostfs"]
    fetch = [*command, "--cwd=/", image, "/bin/sh", "-c", ":"]
    command += ["--nv"] if call.gpus else []
    command += [f"--bind={mount}" for mount in call.mounts]
    command += [f"--cwd={call.workdir or '/'}", image, *call.launch.command]
    return fetch, command, {f"APPTAINERENV_{name}": value for name, value in env.items()}


def _under(path: str, root: PurePosixPath) -> bool:
    return PurePosixPath(path).is_relative_to(root)


def _is_real(gpu: Device) -> bool:
    return bool(gpu.device_nodes)
