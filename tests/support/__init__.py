"""What the system tests, the machine tests and the benchmarks share."""
