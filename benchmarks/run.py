"""Every speed benchmark, or the named ones: python benchmarks/run.py [NAME...]

They draw their own images, and need DCMTK, Orthanc, redis-server, curl and an idle machine.
"""

import sys
from importlib import import_module

BENCHMARKS = {
    "node_speed": ("race", "inputs", "receiving", "delivery", "carriers", "assess", "start_up"),
    "node_scale": ("senders", "large_study", "claiming", "ledger", "upgrade", "memory"),
    "model_speed": ("training", "training_memory", "inference", "worker", "image_cost"),
}

if __name__ == "__main__":
    modules = {name: module for module, names in BENCHMARKS.items() for name in names}
    if set(sys.argv[1:]) - set(modules):
        sys.exit(f"the benchmarks are: {' '.join(modules)}")
    for name in sys.argv[1:] or modules:
        print(f"\n{name}")
        for row in getattr(import_module(modules[name]), name)():
            print(f"| {row} |", flush=True)
