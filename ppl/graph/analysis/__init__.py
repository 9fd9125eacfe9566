"""What the structure of an expression shows, whatever the values of its inputs."""
