"""Measurements. This file makes them win over the `benchmarks` package that Opacus installs."""
