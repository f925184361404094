//! Plans, applies and their guards.

mod destroying;
mod doctor;
mod fixtures;
mod going_on;
mod lifecycle;
mod locks;
mod memory;
mod mocks;
mod order;
mod providers;
mod rescue;
mod signals;
mod store;
mod values;
