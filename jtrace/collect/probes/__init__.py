"""Users' own probes, compiled at run time by BCC."""
