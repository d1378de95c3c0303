//! Decodes each object of a list or a watch by itself, so that one that our types cannot hold fails alone.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// An error can quote a whole field of the object.
const MAX_ERROR_CHARACTERS: usize = 200;

/// An object that the API server holds, and Tidemark cannot decode.
#[derive(Clone, Debug)]
pub struct UndecodedObject {
    /// Only the namespace, the name, the UID and the version.
    pub meta: ObjectMeta,
    pub json: Value,
    pub error: String,
}

impl UndecodedObject {
    pub fn warn(&self, kind: &str) {
        let namespace = self.meta.namespace.as_deref();
        let name = self.meta.name.as_deref().unwrap_or_default();
        tracing::warn!(namespace, "skipping the {kind} {name}, which cannot be decoded: {}", self.error);
    }
}

#[derive(Clone, Debug)]
pub enum Lenient<K> {
    Decoded(K),
    Undecoded(Box<UndecodedObject>),
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str(raw.get()) {
            Ok(object) => return Ok(Self::Decoded(object)),
            Err(error) => error.to_string().chars().take(MAX_ERROR_CHARACTERS).collect(),
        };
        let json: Value = serde_json::from_str(raw.get()).map_err(D::Error::custom)?;
        let text = |field: &str| json["metadata"][field].as_str().map(String::from);
        let meta = ObjectMeta {
            namespace: text("namespace"),
            name: text("name"),
            uid: text("uid"),
            resource_version: text("resourceVersion"),
            ..ObjectMeta::default()
        };
        Ok(Self::Undecoded(Box::new(UndecodedObject { meta, json, error })))
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Lenient<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Decoded(object) => object.meta(),
            Self::Undecoded(object) => &object.meta,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Decoded(object) => object.meta_mut(),
            Self::Undecoded(object) => &mut object.meta,
        }
    }
}
