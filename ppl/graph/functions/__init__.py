"""What NumPy's and SciPy's functions do to expressions."""
