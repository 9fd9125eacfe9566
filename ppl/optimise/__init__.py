"""Starting points, climbing, and the search for modes."""
