"""`make bench`: runs the named benchmarks, or all that need no cluster, one after another."""

import subprocess
import sys

ON_ONE_MACHINE = (
    "preprocessing",
    "relatives",
    "runtimes",
    "retraining",
    "backbones",
    "pictures",
    "serving",
    "whole_run",
    "fine_tuning",
    "scoring",
    "scale",
    "store",
    "bucket",
    "head",
    "fine_tuning_gain",
    "novelty",
    "explanations",
    "label_noise",
    "picking",
    "names",
    "multi_label",
    "gate",
)

for name in sys.argv[1:] or ON_ONE_MACHINE:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
