//! Writes Events, which is where a tenant's `kubectl describe` finds the reasons.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Client, Resource};
use tidemark_plumbing::supervisor::{Supervisor, while_waiting};
use tokio::sync::mpsc;

use crate::errors::describe;
use crate::names::TIDEMARK;

const QUEUE: usize = 4096;
/// The API server's limits on an Event's note, and on the name of the replica that reports it.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// A name has at most 253 bytes, and an Event's ends with a dot and 16 digits.
const MAX_NAME_BYTES: usize = 236;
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
pub struct EventWriter(Option<mpsc::Sender<(Subject, Note)>>);

impl EventWriter {
    /// The task ends with the last clone. `instance` names this replica in each Event.
    pub fn spawn(client: Client, instance: &str, supervisor: &Supervisor) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        let instance = instance[..instance.floor_char_boundary(MAX_INSTANCE_BYTES)].to_owned();
        let reporter = Reporter { controller: TIDEMARK.into(), instance: Some(instance) };
        tokio::spawn(supervisor.supervise("events", drain(queue, Recorder::new(client, reporter))));
        Self(Some(sender))
    }

    /// A writer that drops every Event.
    pub fn silent() -> Self {
        Self(None)
    }

    /// With the queue full, the Event goes to the log instead.
    pub fn publish(&self, subject: Subject, note: Note) {
        if let Some(queue) = &self.0
            && let Err(error) = queue.try_send((subject, note))
        {
            let (subject, note) = error.into_inner();
            tracing::warn!(subject.namespace, subject.name, "too many Events to write: {}", note.message);
        }
    }
}

async fn drain(mut queue: mpsc::Receiver<(Subject, Note)>, recorder: Recorder) {
    let mut written_at = HashMap::<(Subject, Note), Instant>::new();
    while let Some(entry) = while_waiting(queue.recv()).await {
        written_at.retain(|_, at| at.elapsed() < QUIET);
        if written_at.contains_key(&entry) {
            continue;
        }
        let (subject, note) = &entry;
        match while_waiting(tokio::time::timeout(
            TIMEOUT,
            recorder.publish(&event(note), &reference(subject)),
        ))
        .await
        {
            Ok(Ok(())) => {
                written_at.insert(entry, Instant::now());
            }
            Ok(Err(error)) => tracing::warn!("writing the Event {:?}: {}", note.message, describe(&error)),
            Err(_) => tracing::warn!("writing the Event {:?}: no answer in time", note.message),
        }
    }
}

fn event(note: &Note) -> Event {
    // The recorder takes an Event with the same reason and action for a repeat, and keeps the first one's
    // text. A second raise would then show the first one's figures, so the action tells the texts apart.
    let text_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&note.message);
    Event {
        type_: if note.warning { EventType::Warning } else { EventType::Normal },
        reason: note.reason.clone(),
        note: Some(note.message[..note.message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()),
        action: format!("{}-{text_hash:x}", note.reason),
        secondary: None,
    }
}

fn reference(subject: &Subject) -> ObjectReference {
    // The recorder names the Event `NAME.TIME`, which must be a valid name itself. It would not be for a
    // very long name, or for a `generateName` such as `web-`.
    let name = &subject.name[..subject.name.floor_char_boundary(MAX_NAME_BYTES)];
    ObjectReference {
        api_version: Some(subject.api_version.clone()),
        kind: Some(subject.kind.clone()),
        namespace: subject.namespace.clone(),
        name: Some(name.trim_end_matches(['-', '.']).to_owned()),
        uid: subject.uid.clone(),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn only_the_same_text_counts_as_a_repeat() {
        let action = |message| event(&Note::normal("QuotaRaised", message)).action;
        assert_eq!(action("to 2"), action("to 2"));
        assert_ne!(action("to 2"), action("to 3"));
    }

    #[test]
    fn any_subject_gives_a_valid_event_name() {
        let name = |name: &str| reference(&Subject::new::<Pod>(Some("shop"), name, None)).name.unwrap();
        assert_eq!([name("web-1"), name("web-")], ["web-1", "web"]);
        assert_eq!(name(&"a".repeat(253)).len(), MAX_NAME_BYTES);
    }
}
