//! Release pipelines for the CI systems.
