"""The child process: read a pickled job, append one JSON line per measurement to a file."""

import json
import pickle
import sys
from importlib import import_module


def main() -> None:
    job = pickle.load(sys.stdin.buffer)
    with open(sys.argv[1], "a", buffering=1) as out:
        for task in job.tasks:
            module, function = task.split(".")
            for record in getattr(import_module(f"benchmarks.tasks.{module}"), function)(job):
                label = {"task": function, "engine": job.engine, "model": job.model, "method": ""}
                print(json.dumps(label | record), file=out)


if __name__ == "__main__":
    main()
