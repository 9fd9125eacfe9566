"""What a worker measures. A task takes a `Job` and yields one dict per measurement."""

import resource


def peak_megabytes() -> float:
    """The peak resident memory of this process, or of its largest child if that is more."""
    kinds = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return max(resource.getrusage(kind).ru_maxrss for kind in kinds) / 1024
