//! The AdmissionReview on the wire. Objects stay plain JSON, so that unknown fields survive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use json_patch::Patch;
use k8s_openapi::api::authentication::v1::UserInfo;
pub use kube::core::admission::Operation;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What the API server allows of one object's annotations, keys and values together.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
pub(crate) struct Review {
    pub request: Request,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub operation: Operation,
    /// Empty for a cluster-wide kind.
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    /// `Null` for a delete.
    #[serde(default)]
    pub object: Value,
    /// `Null` for a create.
    #[serde(default)]
    pub old_object: Value,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub options: Value,
}

impl Request {
    pub fn user(&self) -> &str {
        self.user_info.username.as_deref().unwrap_or_default()
    }
}

/// Why a hook could not decide. The object is admitted unchanged, and the doubt is counted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AdmissionError(pub String);

/// Reads an object as its kind. An error names the field.
pub fn typed<K: DeserializeOwned>(object: &Value) -> Result<K, AdmissionError> {
    // Keeping track of the path allocates for every key, so it is done only on a second try.
    K::deserialize(object).or_else(|_| {
        serde_path_to_error::deserialize(object).map_err(|error| AdmissionError(error.to_string()))
    })
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Allow { patch: Changes, warnings: Vec<String> },
    Deny { code: u16, message: String },
}

impl Answer {
    pub fn unchanged() -> Self {
        Self::patched(Changes::default())
    }

    pub fn patched(patch: Changes) -> Self {
        Self::Allow { patch, warnings: Vec::new() }
    }

    pub(crate) fn response(&self, uid: &str) -> Value {
        let mut response = match self {
            Self::Allow { warnings, .. } => {
                // The API server drops a warning that holds a control character.
                let warnings: Vec<_> =
                    warnings.iter().map(|text| text.replace(char::is_control, " ")).collect();
                json!({"uid": uid, "allowed": true, "warnings": warnings})
            }
            Self::Deny { code, message } => {
                let reason = if *code == 403 { "Forbidden" } else { "BadRequest" };
                json!({"uid": uid, "allowed": false, "status": {"code": code, "reason": reason, "message": message}})
            }
        };
        if let Self::Allow { patch, .. } = self
            && !patch.is_empty()
        {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = STANDARD.encode(Value::from(patch.0.clone()).to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// A JSON patch that is built against the object, so that it adds the maps that the object lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes(Vec<Value>);

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets `key` in the map at the JSON pointer `map`, or with `None` removes it. Does nothing if
    /// `object` already has it so.
    pub fn set(&mut self, object: &Value, map: &str, key: &str, value: Option<Value>) {
        if object.pointer(map).and_then(|map| map.get(key)) == value.as_ref() {
            return;
        }
        let path = format!("{map}/{}", key.replace('~', "~0").replace('/', "~1"));
        let Some(value) = value else { return self.0.push(json!({"op": "remove", "path": path})) };
        for (end, _) in path.match_indices('/').skip(1) {
            let parent = json!({"op": "add", "path": &path[..end], "value": {}});
            if object.pointer(&path[..end]).is_none_or(Value::is_null) && !self.0.contains(&parent) {
                self.0.push(parent);
            }
        }
        self.0.push(json!({"op": "add", "path": path, "value": value}));
    }

    pub fn annotate(&mut self, object: &Value, key: &str, value: Option<&str>) {
        self.set(object, "/metadata/annotations", key, value.map(Into::into));
    }

    /// The object as the API server will have it. A patch that fails there fails the user's request,
    /// whatever the failure policy says.
    pub fn applied(&self, object: &Value) -> Result<Value, AdmissionError> {
        let failed =
            |error: &dyn std::error::Error| AdmissionError(format!("the patch does not apply: {error}"));
        let patch: Patch = serde_json::from_value(self.0.clone().into()).map_err(|error| failed(&error))?;
        let mut patched = object.clone();
        json_patch::patch_unsafe(&mut patched, &patch).map_err(|error| failed(&error))?;
        let annotations = patched["metadata"]["annotations"].as_object().into_iter().flatten();
        let size: usize =
            annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
        if size <= MAX_ANNOTATION_BYTES || self.is_empty() {
            Ok(patched)
        } else {
            Err(AdmissionError("the object has no room for another annotation".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_add_each_missing_parent_once_and_skip_what_is_already_so() {
        let object = json!({"metadata": {"labels": {"gone": "x", "same": "y"}, "annotations": null}});
        let mut changes = Changes::default();
        changes.annotate(&object, "absent", None);
        changes.set(&object, "/metadata/labels", "same", Some("y".into()));
        assert!(changes.is_empty());
        changes.annotate(&object, "a/b~", Some("1"));
        changes.annotate(&object, "c", Some("2"));
        changes.set(&object, "/metadata/labels", "gone", None);
        changes.set(&object, "/spec/hard", "cpu", Some("3".into()));
        let metadata = json!({"labels": {"same": "y"}, "annotations": {"a/b~": "1", "c": "2"}});
        assert_eq!(
            changes.applied(&object),
            Ok(json!({"metadata": metadata, "spec": {"hard": {"cpu": "3"}}}))
        );
    }

    #[test]
    fn a_patch_that_would_make_the_annotations_too_large_is_a_doubt() {
        let object = json!({"metadata": {"annotations": {"k": "x".repeat(MAX_ANNOTATION_BYTES - 3)}}});
        let adding = |value| {
            let mut changes = Changes::default();
            changes.annotate(&object, "a", Some(value));
            changes.applied(&object).is_ok()
        };
        assert_eq!([adding("1"), adding("12")], [true, false]);
    }
}
