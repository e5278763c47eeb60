//! The replay through its public API.

mod advice;
mod common;
mod costs_of_saves;
mod damage;
mod errors;
mod files;
mod golden;
mod items;
mod model;
mod offsets;
mod outputs;
mod restores;
mod saves;
mod selectors;
mod spy;
mod stores;
mod threads;
mod vector_chunks;
mod waiting;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
