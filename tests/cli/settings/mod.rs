//! `stacks.yaml` and the everyday commands.
