"""Side-by-side benchmarks of ppl and its peers. Run `python -m benchmarks --help`."""
