"""The benchmark models for the peers, each in the form that samples best there."""

# Where a dense metric beats a diagonal one in NumPyro and Stan.
DENSE = {"sunspots", "wells", "diamonds"}
