//! Reports, CI output, new projects and installing.
