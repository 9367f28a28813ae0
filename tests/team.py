"""Runs a training command in two processes on 127.0.0.1."""

import os
import socket
import subprocess
import sys
from pathlib import Path

_RANK = """
import os, sys
from safetensors.torch import save_file
from fbpbench.cli import main
from fbpbench.training.loop.steps import _capture
from {module} import {name} as Trainer

step = Trainer.step
def recording(self, index):
    values = step(self, index)
    state = {{name: tensor.contiguous() for name, tensor in _capture(self).items()}}
    save_file(state, "rank" + os.environ["RANK"])
    return values
Trainer.step = recording
main(sys.argv[1:])
"""


def in_two_processes(trainer, *arguments):
    """Checks that both end with the same weights, optimisers and running values."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    team = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    team["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    team["OMP_NUM_THREADS"] = "1"
    script = _RANK.format(module=trainer.__module__, name=trainer.__name__)
    command = [sys.executable, "-c", script, *arguments]
    ranks = [
        subprocess.Popen(command, env=os.environ | team | {"RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert Path("rank0").read_bytes() == Path("rank1").read_bytes()
