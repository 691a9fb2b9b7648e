"""The scheduler, its two transports, and the child processes in which simulators run."""
