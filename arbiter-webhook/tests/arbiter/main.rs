mod alerts;
mod properties;
