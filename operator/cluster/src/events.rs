//! Writes Events, which is where a tenant's `kubectl describe` finds the reasons.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use tokio::sync::mpsc;

use crate::names::TIDEMARK;

const QUEUE: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;
/// The same words about the same object are not repeated within this time.
const QUIET: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(5);

/// The object that an Event is about. `kubectl describe` finds its Events by the UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    uid: Option<String>,
}

impl Subject {
    /// An object of a kind that is known only by name, such as a Pod's owner.
    pub fn named(api_version: &str, kind: &str, namespace: &str, name: &str, uid: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: Some(namespace.into()),
            name: name.into(),
            uid: Some(uid.into()),
        }
    }

    pub fn new<K: Resource<DynamicType = ()>>(
        namespace: Option<&str>,
        name: &str,
        uid: Option<&str>,
    ) -> Self {
        Self {
            api_version: K::api_version(&()).into_owned(),
            kind: K::kind(&()).into_owned(),
            namespace: namespace.map(Into::into),
            name: name.into(),
            uid: uid.map(Into::into),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    pub warning: bool,
    /// One word in CamelCase.
    pub reason: String,
    pub message: String,
}

impl Note {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

/// Queues Events for a task of its own, so that no caller waits on the API server.
#[derive(Clone, Debug)]
pub struct EventWriter(mpsc::Sender<(Subject, Note)>);

impl EventWriter {
    /// The task ends with the last clone. `instance` names this replica in each Event.
    pub fn spawn(client: Client, instance: &str) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        tokio::spawn(drain(queue, client, instance.to_owned()));
        Self(sender)
    }

    /// With the queue full, the Event goes to the log instead.
    pub fn publish(&self, subject: Subject, note: Note) {
        if let Err(error) = self.0.try_send((subject, note)) {
            let (subject, note) = error.into_inner();
            tracing::warn!(subject.namespace, subject.name, "too many Events to write: {}", note.message);
        }
    }
}

async fn drain(mut queue: mpsc::Receiver<(Subject, Note)>, client: Client, instance: String) {
    let mut recent = HashMap::new();
    while let Some(entry) = queue.recv().await {
        recent.retain(|_, at: &mut Instant| at.elapsed() < QUIET);
        if recent.contains_key(&entry) {
            continue;
        }
        let api = Api::namespaced(client.clone(), entry.0.namespace.as_deref().unwrap_or("default"));
        match tokio::time::timeout(TIMEOUT, api.create(&PostParams::default(), &event(&entry, &instance)))
            .await
        {
            Ok(Ok(_)) => drop(recent.insert(entry, Instant::now())),
            Ok(Err(error)) => {
                tracing::warn!("writing the Event {:?}: {}", entry.1.message, crate::errors::describe(&error))
            }
            Err(_) => tracing::warn!("writing the Event {:?}: no answer in time", entry.1.message),
        }
    }
}

fn event((subject, note): &(Subject, Note), instance: &str) -> core::Event {
    let now = Some(Time(jiff::Timestamp::now()));
    core::Event {
        metadata: ObjectMeta { generate_name: Some(format!("{TIDEMARK}-")), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some(subject.api_version.clone()),
            kind: Some(subject.kind.clone()),
            namespace: subject.namespace.clone(),
            name: Some(subject.name.clone()),
            uid: subject.uid.clone(),
            ..Default::default()
        },
        type_: Some(if note.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(note.reason.clone()),
        message: Some(note.message[..note.message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        source: Some(EventSource { component: Some(TIDEMARK.into()), host: None }),
        reporting_component: Some(TIDEMARK.into()),
        reporting_instance: Some(instance.to_owned()),
        ..Default::default()
    }
}
