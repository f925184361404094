# shellcheck shell=bash
# The browser that plan.html is tested in.
