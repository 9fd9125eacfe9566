"""All that ppl uses of Numba's internals. Importing any of its modules loads Numba.

These are not Numba's stable interface, so `pyproject.toml` allows only the versions tested.
"""
