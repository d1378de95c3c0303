mod files;
mod http;
mod prometheus;
mod stores;
mod workload_files;
mod workloads;
