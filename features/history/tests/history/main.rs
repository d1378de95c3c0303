mod files;
mod http;
mod prometheus;
mod workload_files;
mod workloads;
