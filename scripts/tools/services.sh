# shellcheck shell=bash
# Servers and programs that estates use.
