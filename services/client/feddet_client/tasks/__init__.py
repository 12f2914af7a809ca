"""Carrying out the tasks that the aggregator gives a site."""
