"""Training that survives preemption: it saves when signalled, and resumes from what it saved.

    fairhour run --gpus 1 -- python train.py
    fairhour run --nodes 2 --gpus 8 -- torchrun train.py
    fairhour submit train.sbatch

The model and its data are toys. Copy the three numbered parts.
"""

import argparse
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

FEATURES, BATCH = 32, 64


def main() -> int:
    options = parse_options()

    # 1. The signal only sets a flag, so it never interrupts a step or a save.
    signalled = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: signalled.set())

    rank, device = join_peers()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Linear(128, 1)).to(device)
    optimizer, step = torch.optim.AdamW(model.parameters(), lr=1e-3), 0

    # 2. A job keeps its id through preemptions, so each attempt finds the last one's checkpoint.
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    say(rank, f"starting from step {step}")

    network, stopping = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model, False
    while step < options.steps and not stopping:
        inputs, targets = batch(step, rank, device)
        loss = nn.functional.mse_loss(network(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        time.sleep(options.step_seconds)
        if step % 10 == 0:
            say(rank, f"step {step} loss {loss.item():.4f}")

        # 3. Nodes get the signal at different moments, so they agree on the step to stop at.
        #    A node that crashes sends no signal, so save now and then too.
        stopping = on_any_rank(signalled.is_set(), device)
        if stopping or step % options.save_every == 0 or step == options.steps:
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, options.checkpoint)
            say(rank, f"saved step {step}")

    if dist.is_initialized():
        dist.destroy_process_group()
    return 0 if step >= options.steps else 128 + signal.SIGTERM


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    own_file = Path(f"checkpoint-{os.environ.get('FAIRHOUR_JOB_ID', 'local')}.pt")
    parser.add_argument("--checkpoint", type=Path, default=own_file, help="on a disk that every node sees")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--save-every", type=int, default=200, metavar="STEPS")
    parser.add_argument("--step-seconds", type=float, default=0.1, help="a pause that stands in for a large model")
    return parser.parse_args()


def join_peers() -> tuple[int, torch.device]:
    """torchrun sets RANK and LOCAL_RANK. Without it there is one process."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if "RANK" not in os.environ:
        return 0, device
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return dist.get_rank(), device


def batch(step: int, rank: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """It depends on the step alone, so a resumed run sees the data that an undisturbed one would."""
    inputs = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(step * 10_000 + rank)).to(device)
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def on_any_rank(flag: bool, device: torch.device) -> bool:
    votes = torch.tensor(int(flag), device=device)
    if dist.is_initialized():
        dist.all_reduce(votes)
    return bool(votes)


def save(state: dict[str, object], path: Path) -> None:
    """Rank 0 writes and then renames, so that a kill in mid-save leaves the last checkpoint whole."""
    if not dist.is_initialized() or dist.get_rank() == 0:
        torch.save(state, draft := path.with_suffix(".draft"))
        draft.replace(path)
    if dist.is_initialized():
        dist.barrier()  # torchrun stops every worker as soon as one exits.


def say(rank: int, words: str) -> None:
    if rank == 0:
        print(words, flush=True)


if __name__ == "__main__":
    sys.exit(main())
