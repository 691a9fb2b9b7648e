"""`python -m calibra` is the command `calibra`."""

from calibra.cli import main

main()
