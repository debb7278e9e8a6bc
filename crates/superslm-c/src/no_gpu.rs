//! `gpu.rs`, for a build without the feature `gpu`.

use superslm::{Backend, Model};

use crate::status::{Failure, Result, SslmStatus};

pub fn names() -> Vec<String> {
    Vec::new()
}

pub fn only(_: Option<usize>) -> Result<Backend> {
    Err(Failure::new(SslmStatus::NoGpu, "this library was built without the feature `gpu`"))
}

pub fn or_cpu(_: Option<usize>) -> Backend {
    Backend::Cpu
}

pub fn gpu_name(_: &Model) -> Option<String> {
    None
}

pub fn fallback_reason(_: &Model) -> Option<String> {
    None
}
