//! Reads what format 1 stored. That format is postcard, which has no tags: the fields simply follow each
//! other. So in this module the order in which fields are written down is the format, and must not change.
//! A field that is added to a record later gets its empty value here.

pub mod checkpoint;
mod fields;
mod models;
pub(crate) mod sections;
