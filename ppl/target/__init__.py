"""From a model's statements to the function that a sampler works on."""
