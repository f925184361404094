//! Generated pipelines and fan-out.
