"""slopewise beside the fastest peer for each job, in one run on the same data.

Run: python benchmarks/speed.py [word ...]   (words pick the groups: bootstrap, fit, ...)
Each time is the best of several, after a warm-up. The answers must agree, or the run stops.
"""

import sys
import time
import warnings

import jobs_commands
import jobs_fitting
import jobs_resampling
import numpy as np
from tables import print_table

GROUPS = {**jobs_resampling.GROUPS, **jobs_fitting.GROUPS, **jobs_commands.GROUPS}


def best_time(work, budget=1.0):
    """The answer and the best time. Work that times itself returns a `Timed`."""
    times, answer = [], work()
    time.sleep(0.15)  # let the other side's BLAS threads stop spinning
    while len(times) < 2 or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        answer = work()
        times.append(getattr(answer, "seconds", None) or time.perf_counter() - start)
    return answer, min(times)


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def main():
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or GROUPS:
        rows, ratios = [], []
        for job in GROUPS[name]():
            ours, our_time = best_time(job.ours)
            theirs, their_time = best_time(job.theirs)
            if job.agree and not job.agree(ours, getattr(theirs, "answer", theirs)):
                sys.exit(f"The answers differ for {job.name}:\n{ours}\n{theirs}")
            ratios.append(their_time / our_time)
            rows.append(
                [
                    job.name,
                    shown(our_time),
                    job.peer,
                    shown(their_time),
                    f"{ratios[-1]:.2g}x" if ratios[-1] < 10 else f"{ratios[-1]:.0f}x",
                    job.target,
                ]
            )
        if name == "pairs":
            rows.append(
                ["Geometric mean", "", "", "", f"{np.exp(np.mean(np.log(ratios))):.1f}x", "5x"]
            )
        print_table([name, "slopewise", "Peer", "Peer's time", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
