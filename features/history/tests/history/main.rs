mod files;
mod http;
mod prometheus;
