# shellcheck shell=bash
# Terragrunt, for the import tests and the benchmarks.
