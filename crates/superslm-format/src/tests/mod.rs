//! The loader at each of its bounds. They are quick even unoptimised, since `.ci/mutants` runs them hundreds of times.

mod adapter;
mod chat;
mod container;
mod draft;
mod fixture;
mod model;
mod shape;
mod version;
mod vocabulary;
