mod files;
mod http;
mod prometheus;
mod workloads;
