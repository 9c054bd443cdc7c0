"""Branch and bound on the lowered graph itself, for networks whose residual circuit is too large or does not exist."""
