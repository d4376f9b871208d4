"""slopewise beside the fastest peer for each job, in one run on the same data.

Run: python benchmarks/speed.py [word ...]   (words pick the groups: pairs, fit, ...)
A word such as calls:anova picks the jobs of a group whose names hold that text.
Each time is the best of several, after a warm-up. The answers must agree, or the run stops.
"""

import sys
import time
import warnings

import jobs_calls
import jobs_commands
import jobs_fitting
import jobs_resampling
import jobs_shapes
import numpy as np
from tables import Timed, print_table, shown

FILES = (jobs_resampling, jobs_fitting, jobs_shapes, jobs_calls, jobs_commands)
GROUPS = {name: group for file in FILES for name, group in file.GROUPS.items()}
# These have over 150 jobs, so each gets fewer runs.
BRIEF = {*jobs_shapes.GROUPS, *jobs_calls.GROUPS, "other_commands", "first_calls"}


def best_time(work, budget):
    """The answer and the best time. Work that times itself returns a `Timed`."""
    times, answer = [], work()
    time.sleep(0.15)  # let the other side's BLAS threads stop spinning
    end = time.perf_counter() + budget
    while not times or (time.perf_counter() < end and len(times) < 200):
        start = time.perf_counter()
        answer = work()
        times.append(answer.seconds if isinstance(answer, Timed) else time.perf_counter() - start)
    return answer.answer if isinstance(answer, Timed) else answer, min(times)


def main():
    warnings.simplefilter("ignore")
    for word in sys.argv[1:] or GROUPS:
        name, _, wanted = word.partition(":")
        rows, ratios, budget = [], [], 0.15 if name in BRIEF else 1.0
        for job in GROUPS[name]():
            if wanted not in job.name:
                continue
            ours, our_time = best_time(job.ours, budget)
            theirs, their_time = best_time(job.theirs, budget)
            if job.agree and not job.agree(ours, theirs):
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
