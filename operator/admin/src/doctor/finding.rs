//! The result of one check.

use serde::Serialize;

/// How many names a finding lists before it only counts them.
const LISTED_NAMES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub grade: Grade,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

pub fn ok(message: impl Into<String>) -> Finding {
    Finding { grade: Grade::Ok, message: message.into(), fix: None }
}

pub fn warn(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Warn, message: message.into(), fix: Some(fix.into()) }
}

pub fn fail(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Fail, ..warn(message, fix) }
}

/// The first few names, and how many more there are.
pub fn first_few(names: &[String]) -> String {
    if names.len() <= LISTED_NAMES {
        return names.join(", ");
    }
    format!("{} and {} more", names[..LISTED_NAMES].join(", "), names.len() - LISTED_NAMES)
}
