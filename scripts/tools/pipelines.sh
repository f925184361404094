# shellcheck shell=bash
# What lints and runs the generated pipelines.
