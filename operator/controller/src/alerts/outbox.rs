//! What one receiver has been told, and what it is still owed.

use std::collections::BTreeMap;
use std::time::Duration;

use tidemark_plumbing::backoff::Backoff;
use tidemark_state::alerts::{Alert, OpenAlert, OpenAlerts};

use super::config::Receiver;
use super::wire::{AlertSender, DeliveryFailure};

const LONGEST_PAUSE_SECONDS: i64 = 120;
const PAUSES: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(LONGEST_PAUSE_SECONDS as u64));
/// An alert that has ended is still delivered, and then resolved, for this long.
const PATIENCE_SECONDS: i64 = 24 * 3600;

/// Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outbox {
    /// This is what is stored, and what a new leader starts from.
    pub open: OpenAlerts,
    /// When this replica last sent each open alert, by its key.
    sent_at: BTreeMap<String, i64>,
    /// The pauses between attempts, while they fail.
    backoff: Option<Backoff>,
    paused_until: i64,
}

impl Outbox {
    pub fn new(open: OpenAlerts) -> Self {
        Self { open, ..Self::default() }
    }

    /// Takes everything that fires now. Whatever else is open has ended.
    pub fn update(&mut self, receiver: &Receiver, firing: &[Alert], now: i64) {
        let wanted: BTreeMap<_, _> =
            firing.iter().filter(|it| receiver.wants(it)).map(|it| (it.key(), it)).collect();
        for (key, item) in &mut self.open {
            item.ended = if wanted.contains_key(key) { None } else { item.ended.or(Some(now)) };
        }
        for (key, alert) in wanted {
            let new = || OpenAlert { alert: alert.clone(), started: now, ended: None, delivered: false };
            // The rest stays as it was first sent: to Alertmanager, other labels are another alert.
            self.open.entry(key).or_insert_with(new).alert.summary.clone_from(&alert.summary);
        }
    }

    /// Sends what is owed, and stops at the first failure that is worth another try.
    pub async fn flush(&mut self, sender: &AlertSender, now: i64) {
        self.open.retain(|_, item| {
            let wanted = item.ended.is_none_or(|ended| now - ended < PATIENCE_SECONDS);
            if !wanted {
                sender.count("dropped");
            }
            wanted
        });
        self.sent_at.retain(|key, _| self.open.contains_key(key));
        // A longer pause than any that is set means that the clock has stepped back.
        if (1..=LONGEST_PAUSE_SECONDS).contains(&(self.paused_until - now)) {
            return;
        }
        let mut keys: Vec<_> =
            self.open.iter().map(|(key, item)| (item.delivered, item.alert.severity, key.clone())).collect();
        keys.sort_by_key(|(delivered, severity, _)| (*delivered, std::cmp::Reverse(*severity)));
        for (.., key) in keys {
            let Some(item) = self.open.get_mut(&key) else { continue };
            let sent_at = self.sent_at.get(&key).copied().unwrap_or(0);
            let resolves = item.delivered && item.ended.is_some();
            if item.delivered
                && !resolves
                && sender.repeat_seconds().is_none_or(|every| (now - sent_at).abs() < every)
            {
                continue;
            }
            match sender.send(item, resolves, now).await {
                Ok(()) => sender.count("delivered"),
                Err(DeliveryFailure { why, retry_after: None }) => {
                    sender.count("dropped");
                    tracing::error!(
                        receiver = sender.name(),
                        alert = key,
                        "the alert was refused for good: {why}"
                    );
                }
                Err(DeliveryFailure { why, retry_after: Some(asked) }) => {
                    let own = self.backoff.get_or_insert(PAUSES).next_wait().as_secs() as i64;
                    let pause = own.max(asked).min(LONGEST_PAUSE_SECONDS);
                    self.paused_until = now + pause;
                    sender.count("failed");
                    return tracing::warn!(
                        receiver = sender.name(),
                        alert = key,
                        "trying again in {pause} s: {why}"
                    );
                }
            }
            self.backoff = None;
            item.delivered = true;
            self.sent_at.insert(key.clone(), now);
            if resolves {
                self.open.remove(&key);
            }
        }
    }
}
