"""Where the run stands, for people and for Prometheus."""
