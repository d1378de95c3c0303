//! The operator on a real control plane, and under `kubelets` on real nodes.

mod access;
mod arbiter;
#[path = "../common/mod.rs"]
mod common;
mod failures;
mod kubelets;
mod lab;
mod leaving;
mod oversell;
mod quotas;
