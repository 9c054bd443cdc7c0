"""The engines that hand a circuit to a solver of other people, in a child process."""
