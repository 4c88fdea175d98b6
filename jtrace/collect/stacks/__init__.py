"""Sampled stacks. A process of its own names them, so that symbols never hold up the trace."""
