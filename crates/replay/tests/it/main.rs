//! The replay through its public API.

mod advice;
mod common;
mod damage;
mod errors;
mod files;
mod golden;
mod items;
mod model;
mod offsets;
mod outputs;
mod saves;
mod selectors;
mod spy;
mod stores;
mod threads;
mod waiting;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
