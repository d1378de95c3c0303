//! What one receiver has been told, and what it is still owed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::wire::{Failure, Sender};
use super::{Alert, Receiver};

const LONGEST_PAUSE_SECONDS: i64 = 120;
/// An alert that has ended is still delivered, and then resolved, for this long.
const PATIENCE_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub alert: Alert,
    pub started: i64,
    pub ended: Option<i64>,
    told: bool,
    #[serde(skip)]
    told_at: i64,
}

/// Times are Unix seconds. It is stored, so that a new leader repeats nothing and resolves what is open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    items: BTreeMap<String, Item>,
    #[serde(skip)]
    failures: u32,
    #[serde(skip)]
    paused_until: i64,
}

impl Outbox {
    /// Takes everything that fires now. Whatever else is open has ended.
    pub fn update(&mut self, receiver: &Receiver, firing: &[Alert], now: i64) {
        let key = |alert: &Alert| format!("{}/{}", alert.namespace, alert.name);
        let wanted: BTreeMap<_, _> =
            firing.iter().filter(|it| receiver.wants(it)).map(|it| (key(it), it)).collect();
        for (key, item) in &mut self.items {
            item.ended = if wanted.contains_key(key) { None } else { item.ended.or(Some(now)) };
        }
        for (key, alert) in wanted {
            let new = || Item { alert: alert.clone(), started: now, ended: None, told: false, told_at: 0 };
            // The rest stays as it was first sent: to Alertmanager, other labels are another alert.
            self.items.entry(key).or_insert_with(new).alert.summary.clone_from(&alert.summary);
        }
    }

    /// Sends what is owed, and stops at the first failure that is worth another try.
    pub async fn flush(&mut self, sender: &Sender, now: i64) {
        self.items.retain(|_, item| {
            let wanted = item.ended.is_none_or(|ended| now - ended < PATIENCE_SECONDS);
            if !wanted {
                sender.count("dropped");
            }
            wanted
        });
        if now < self.paused_until {
            return;
        }
        let mut keys: Vec<_> =
            self.items.iter().map(|(key, item)| (item.told, item.alert.severity, key.clone())).collect();
        keys.sort_by_key(|(told, severity, _)| (*told, std::cmp::Reverse(*severity)));
        for (.., key) in keys {
            let Some(item) = self.items.get_mut(&key) else { continue };
            let resolves = item.told && item.ended.is_some();
            if item.told
                && !resolves
                && sender.repeat_seconds().is_none_or(|every| now - item.told_at < every)
            {
                continue;
            }
            match sender.send(item, resolves, now).await {
                Ok(()) => sender.count("delivered"),
                Err(Failure { why, retry_after: None }) => {
                    sender.count("dropped");
                    tracing::error!(
                        receiver = sender.name(),
                        alert = key,
                        "the alert was refused for good: {why}"
                    );
                }
                Err(Failure { why, retry_after: Some(asked) }) => {
                    let pause = (1_i64 << self.failures.min(8)).max(asked).min(LONGEST_PAUSE_SECONDS);
                    (self.failures, self.paused_until) = (self.failures.saturating_add(1), now + pause);
                    sender.count("failed");
                    return tracing::warn!(
                        receiver = sender.name(),
                        alert = key,
                        "trying again in {pause} s: {why}"
                    );
                }
            }
            (self.failures, item.told, item.told_at) = (0, true, now);
            if resolves {
                self.items.remove(&key);
            }
        }
    }
}
