"""jtrace's cost, beside peers in the same run. `make bench` runs it all."""
