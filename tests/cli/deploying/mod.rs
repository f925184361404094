//! Plans, applies and their guards.
