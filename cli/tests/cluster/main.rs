//! The operator on a real control plane, and under `kubelets` on real nodes.

mod access;
mod agent;
mod alone;
mod arbiter;
mod certificates;
#[path = "../common/mod.rs"]
mod common;
mod failures;
mod faults;
mod kubelets;
mod lab;
mod leaving;
mod manifests;
mod oversell;
mod quotas;
mod simulation;
mod sizing;
mod supervision;
mod upgrade;
