"""Prepares the benchmarks' inputs, builds and runs their subjects, and prints the results."""
