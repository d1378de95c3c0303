//! A follower's side of protocol 1. Its messages are postcard, which has no tags: the order of the fields
//! and variants below is the protocol, and must not change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_engine::{Change, RegistryError, Settings};
use tidemark_features::{PerResource, Reading, Signal, Slot};
use tidemark_model::{Kind, Spec};
use tidemark_storage::{Unreadable, format1};

use super::message::{FromLeader, unknown_kind};
use crate::audit::AuditEntry;
use crate::command::{Command, CommandOutcome, Identity, Observed, Sample};
use crate::decisions::{Decisions, Explanation, PublishedDecision};
use crate::sections::{NamespaceSection, SectionUpdate};

pub const VERSION: u32 = 1;

const MODEL_KINDS: [Kind; 5] = [Kind::Sgd, Kind::DailyMax, Kind::Vpa, Kind::Koordinator, Kind::Cyclic];
/// A leader of this protocol knows only the first signals.
const SIGNALS: usize = 28;

/// Each signal's position, with its value.
type ReadingV1 = Vec<(usize, f64)>;
/// For CPU and for memory.
type CapsV1 = (f64, f64);

#[derive(Deserialize)]
enum FromLeaderV1 {
    State { bytes: Vec<u8>, last: bool },
    Command(CommandV1),
}

#[derive(Serialize, Deserialize)]
enum CommandV1 {
    /// A namespace, Unix milliseconds and a reading.
    Observe(Vec<(Arc<str>, i64, ReadingV1)>),
    /// A namespace, a slot and a reading.
    Replay {
        rows: Vec<(Arc<str>, i64, ReadingV1)>,
        last: bool,
    },
    /// A namespace, its UID and its caps.
    Identify(Vec<(Arc<str>, String, CapsV1)>),
    Forget(Vec<Arc<str>>),
    Decide(Vec<(Arc<str>, [Option<DecisionV1>; 2])>),
    /// A namespace, a key and an attachment.
    Attach(Vec<(String, String, Vec<u8>)>),
    Change(ChangeV1),
    Configure {
        quantile: f64,
        caps: CapsV1,
        squeeze_rate: f64,
        max_namespaces: usize,
    },
    Audit(Vec<AuditEntryV1>),
    Install(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
struct DecisionV1 {
    quota: f64,
    quota_code: String,
    quota_text: String,
    ratio: f64,
    ratio_code: String,
    ratio_text: String,
}

#[derive(Serialize, Deserialize)]
enum ChangeV1 {
    Add { id: String, kind: usize, quantile: f64, rate: f64 },
    Canary { id: String, share: f64 },
    Promote { id: String },
    RollBack,
    Remove { id: String },
}

#[derive(Serialize, Deserialize)]
struct AuditEntryV1 {
    unix_millis: i64,
    serial: u32,
    namespace: String,
    actor: String,
    action: String,
    detail: String,
}

#[derive(Deserialize)]
struct OutcomeV1 {
    accepted: u32,
    late: u32,
    over_limit: u32,
    refused: Option<RefusalV1>,
    sequence: u64,
}

#[derive(Deserialize)]
enum RefusalV1 {
    Unknown(String),
    Exists(String),
    Invalid(String),
    NotNow(String),
}

pub fn decode_from_leader(payload: &[u8]) -> Result<FromLeader, Unreadable> {
    Ok(match postcard::from_bytes(payload)? {
        FromLeaderV1::State { bytes, last } => FromLeader::CheckpointPiece { bytes, last },
        FromLeaderV1::Command(command) => FromLeader::Command(command_from_v1(command)?),
    })
}

/// Followers pass on only samples, changes of models and audit entries.
pub fn encode_followers_command(command: &Command) -> Result<Vec<u8>, Unreadable> {
    let command = match command {
        Command::Observe(samples) => CommandV1::Observe(samples.iter().map(sample_to_v1).collect()),
        Command::Change(change) => CommandV1::Change(change_to_v1(change.clone())?),
        Command::Audit(entries) => {
            CommandV1::Audit(entries.iter().map(|entry| audit_entry_to_v1(entry)).collect())
        }
        _ => return Err(too_new()),
    };
    Ok(postcard::to_stdvec(&command)?)
}

pub fn decode_outcome(payload: &[u8]) -> Result<CommandOutcome, Unreadable> {
    let OutcomeV1 { accepted, late, over_limit, refused, sequence } = postcard::from_bytes(payload)?;
    let refused = refused.map(|refusal| match refusal {
        RefusalV1::Unknown(id) => RegistryError::Unknown(id),
        RefusalV1::Exists(id) => RegistryError::Exists(id),
        RefusalV1::Invalid(why) => RegistryError::Invalid(why),
        RefusalV1::NotNow(why) => RegistryError::NotNow(why),
    });
    Ok(CommandOutcome { observed: Observed { accepted, late, over_limit }, refused, sequence })
}

fn too_new() -> Unreadable {
    Unreadable::Malformed(
        "the leader runs an older tidemark, which cannot do that; finish the upgrade first".into(),
    )
}

fn sample_to_v1(sample: &Sample) -> (Arc<str>, i64, ReadingV1) {
    let values = sample.reading.iter().map(|(signal, value)| (signal as usize, value));
    (sample.namespace.clone(), sample.unix_millis, values.filter(|(signal, _)| *signal < SIGNALS).collect())
}

fn change_to_v1(change: Change) -> Result<ChangeV1, Unreadable> {
    Ok(match change {
        Change::Add { id, spec } => {
            let kind = MODEL_KINDS.iter().position(|kind| *kind == spec.kind).ok_or_else(too_new)?;
            ChangeV1::Add { id, kind, quantile: spec.quantile, rate: spec.rate }
        }
        Change::Canary { id, share } => ChangeV1::Canary { id, share },
        Change::Promote { id } => ChangeV1::Promote { id },
        Change::RollBack => ChangeV1::RollBack,
        Change::Remove { id } => ChangeV1::Remove { id },
    })
}

fn audit_entry_to_v1(entry: &AuditEntry) -> AuditEntryV1 {
    let AuditEntry { unix_millis, serial, namespace, actor, action, detail } = entry.clone();
    AuditEntryV1 { unix_millis, serial, namespace, actor, action, detail }
}

fn audit_entry_from_v1(entry: AuditEntryV1) -> Arc<AuditEntry> {
    let AuditEntryV1 { unix_millis, serial, namespace, actor, action, detail } = entry;
    Arc::new(AuditEntry { unix_millis, serial, namespace, actor, action, detail })
}

fn reading_from_v1(values: ReadingV1) -> Reading {
    values.into_iter().filter_map(|(signal, value)| Some((*Signal::ALL.get(signal)?, value))).collect()
}

fn decisions_from_v1((name, decisions): (Arc<str>, [Option<DecisionV1>; 2])) -> SectionUpdate {
    let convert = |decision: DecisionV1| PublishedDecision {
        quota: decision.quota,
        quota_reason: Explanation { code: decision.quota_code, text: decision.quota_text },
        ratio: decision.ratio,
        ratio_reason: Explanation { code: decision.ratio_code, text: decision.ratio_text },
    };
    let [cpu, memory] = decisions.map(|decision| decision.map(convert));
    SectionUpdate::Namespace(name, NamespaceSection::Decisions(Arc::new(Decisions { cpu, memory })))
}

fn change_from_v1(change: ChangeV1) -> Result<Change, Unreadable> {
    Ok(match change {
        ChangeV1::Add { id, kind, quantile, rate } => Change::Add {
            id,
            spec: Spec { kind: *MODEL_KINDS.get(kind).ok_or_else(unknown_kind)?, quantile, rate },
        },
        ChangeV1::Canary { id, share } => Change::Canary { id, share },
        ChangeV1::Promote { id } => Change::Promote { id },
        ChangeV1::RollBack => Change::RollBack,
        ChangeV1::Remove { id } => Change::Remove { id },
    })
}

fn command_from_v1(command: CommandV1) -> Result<Command, Unreadable> {
    Ok(match command {
        CommandV1::Observe(samples) => {
            let samples = samples.into_iter().map(|(namespace, unix_millis, values)| Sample {
                namespace,
                unix_millis,
                reading: reading_from_v1(values),
            });
            Command::Observe(samples.collect())
        }
        CommandV1::Replay { rows, last } => {
            let rows =
                rows.into_iter().map(|(name, slot, values)| (name, Slot(slot), reading_from_v1(values)));
            Command::Replay { rows: rows.collect(), last }
        }
        CommandV1::Identify(identities) => {
            let identities = identities.into_iter().map(|(name, uid, (cpu, memory))| Identity {
                name,
                uid,
                caps: PerResource { cpu, memory },
            });
            Command::Identify(identities.collect())
        }
        CommandV1::Forget(names) => Command::Forget(names),
        CommandV1::Decide(decisions) => {
            Command::SetSections(decisions.into_iter().map(decisions_from_v1).collect())
        }
        CommandV1::Attach(attachments) => {
            let updates = attachments.into_iter().filter_map(|(namespace, key, bytes)| {
                SectionUpdate::from_stored(&namespace, &format1::checkpoint::attachment(key, &bytes)).ok()
            });
            Command::SetSections(updates.collect())
        }
        CommandV1::Change(change) => Command::Change(change_from_v1(change)?),
        CommandV1::Configure { quantile, caps: (cpu, memory), squeeze_rate, max_namespaces } => {
            Command::Configure(Settings {
                quantile,
                caps: PerResource { cpu, memory },
                squeeze_rate,
                max_namespaces,
            })
        }
        CommandV1::Audit(entries) => Command::Audit(entries.into_iter().map(audit_entry_from_v1).collect()),
        // The leader has taken another follower's state, and sends it as a checkpoint next.
        CommandV1::Install(_) => Command::SetSections(Vec::new()),
    })
}
