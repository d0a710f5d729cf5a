"""Runs a function on several ranks of torch.distributed: forked processes on gloo and loopback."""

import multiprocessing
import os
import tempfile


def run_ranks(work, world_size, *arguments):
    """Call `work(rank, *arguments)` on each rank, and fail if any of them does."""
    import torch.distributed as dist

    def main(rank, rendezvous):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{rendezvous}", world_size=world_size, rank=rank)
        work(rank, *arguments)
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=main, args=(n, f"{folder}/store")) for n in range(world_size)]
        for rank in ranks:
            rank.start()
        try:
            for rank in ranks:
                rank.join(120)
            assert [rank.exitcode for rank in ranks] == [0] * world_size
        finally:
            for rank in ranks:
                rank.kill()
