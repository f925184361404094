//! New projects, stacks and modules.
