//! Saved plans, runs in parts, and the pipelines that are made of them.

mod atlantis;
mod comments;
mod encryption;
mod fixtures;
mod generating;
mod gitlab;
mod parts;
mod reviews;
mod runners;
mod staleness;
