"""The built-in samplers. They use only what `ppl` offers to any plugin."""
