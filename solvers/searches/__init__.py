"""Questions that are many problems: a window at each position, and the smallest radius."""
