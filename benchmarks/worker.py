"""The child process: it takes pickled jobs, and answers each with a pickled record."""

import os
import pickle
import sys
import traceback
from importlib import import_module


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever an engine prints goes to the log
    while sys.stdin.buffer.peek(1):
        job = pickle.load(sys.stdin.buffer)
        module, function = job.case.task.split(".")
        try:
            record = getattr(import_module(f"benchmarks.tasks.{module}"), function)(job)
        except Exception as error:
            traceback.print_exc()
            record = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        pickle.dump(record, answers)
        answers.flush()


if __name__ == "__main__":
    main()
