//! Each workload's history, from cAdvisor's usage and what kube-state-metrics says of the Pods.
//!
//! The two are joined here and not in PromQL, so that usage still counts where the second is missing.

mod autoscalers;
mod history;
mod owners;
mod page;
mod pods;
mod queries;

use std::collections::HashMap;

use tidemark_features::{HOUR, PerResource, Resource, SLOT_SECONDS, Slot};

pub use self::history::{
    ContainerSlot, ContainerSpec, UtilizationHpa, WorkloadFacts, WorkloadHistory, WorkloadId, WorkloadSlot,
};
pub use self::owners::scheduled_time;
use self::page::{Answers, RunNumbers};
use super::Client;
use super::http::{QueryError, blocking};
use super::queries::container_throttled;
use crate::error::Error;
use crate::json::Series;
use crate::limits::MAX_CONTAINER_SLOTS;

/// A slot is asked for this many seconds after its start. The five minutes before that instant then hold
/// the slot's five whole minutes, whether or not the server includes the start of a range.
const ASKED_AFTER_SECONDS: i64 = SLOT_SECONDS - 30;
const FIRST_PAGE_SLOTS: i64 = HOUR;
/// A Pod's spec is read once for each page, so this is also how late a change in place may be seen.
const LONGEST_PAGE_SLOTS: i64 = 6 * HOUR;
/// A page grows only while it has fewer values of CPU usage than this, which bounds its memory.
const SMALL_PAGE_POINTS: usize = 200_000;

fn asked_at(slot: Slot) -> i64 {
    slot.unix_seconds() + ASKED_AFTER_SECONDS
}

/// Reads a range of slots in order, a few hours at a time.
pub struct WorkloadPages<'a> {
    client: &'a Client,
    next: Slot,
    last: Slot,
    page_slots: i64,
    /// The longest page that the server has not refused.
    longest_page_slots: i64,
    runs: RunNumbers,
}

impl Client {
    /// Every workload that ran from `start` to `end`, which are Unix seconds.
    pub async fn workloads(&self, start: i64, end: i64) -> Result<WorkloadHistory, Error> {
        self.check_range(start, end)?;
        let first = Slot::containing(start * 1000);
        let last = Slot::containing((end - ASKED_AFTER_SECONDS) * 1000);
        let mut pages = self.workload_pages(first, last);
        let mut history = WorkloadHistory::default();
        let mut container_slots = 0;
        while let Some(page) = pages.next_page().await? {
            container_slots += page.container_slots();
            if container_slots > MAX_CONTAINER_SLOTS {
                let message = format!(
                    "the workloads' containers have more than {MAX_CONTAINER_SLOTS} slots; use a shorter range"
                );
                return Err(self.error(message));
            }
            history.append(page);
        }
        Ok(history)
    }

    /// As [`Self::workloads`], for a caller that need not hold all of it. Both slots are included.
    pub fn workload_pages(&self, first: Slot, last: Slot) -> WorkloadPages<'_> {
        WorkloadPages {
            client: self,
            next: first,
            last,
            page_slots: FIRST_PAGE_SLOTS,
            longest_page_slots: LONGEST_PAGE_SLOTS,
            runs: HashMap::new(),
        }
    }
}

impl WorkloadPages<'_> {
    /// `None` after the last page. After an error, the next call tries the same page again.
    pub async fn next_page(&mut self) -> Result<Option<WorkloadHistory>, Error> {
        while self.next <= self.last {
            let first = self.next;
            let last = (first + (self.page_slots - 1)).min(self.last);
            let answers = match (PageReader { client: self.client, first, last }).read().await {
                Ok(answers) => answers,
                Err(failure) if failure.too_much && last > first => {
                    self.page_slots = (last - first + 1) / 2;
                    self.longest_page_slots = self.page_slots;
                    continue;
                }
                Err(failure) => {
                    let message = format!("asking for the workloads from {first}: {}", failure.message);
                    return Err(self.client.error(message));
                }
            };
            let points: usize = answers.used.cpu.iter().map(|series| series.points().count()).sum();
            if points < SMALL_PAGE_POINTS {
                self.page_slots = (2 * self.page_slots).min(self.longest_page_slots);
            }
            let mut runs = std::mem::take(&mut self.runs);
            let joined = blocking(move || (page::join(answers, first..=last, &mut runs), runs)).await;
            let (page, runs) = joined.map_err(|message| self.client.error(message))?;
            self.runs = runs;
            self.next = last + 1;
            return Ok(Some(page));
        }
        Ok(None)
    }
}

struct PageReader<'a> {
    client: &'a Client,
    first: Slot,
    last: Slot,
}

impl PageReader<'_> {
    async fn read(&self) -> Result<Answers, QueryError> {
        let mut answers = Answers::default();
        let warnings = &mut answers.warnings;
        let cpu = self.by_slot(&queries::most_used(Resource::Cpu), warnings).await?;
        let memory = self.by_slot(&queries::most_used(Resource::Memory), warnings).await?;
        if cpu.is_empty() && memory.is_empty() {
            return Ok(answers);
        }
        answers.used = PerResource { cpu, memory };
        answers.throttled = self.by_slot(&container_throttled(), warnings).await?;
        answers.declared = self.by_slot(&queries::declared_by_tidemark(), warnings).await?;

        let seconds = (self.last - self.first + 2) * SLOT_SECONDS;
        answers.owners = self.once(&queries::owners(seconds), warnings).await?;
        answers.requests = self.once(&queries::amounts("requests", seconds), warnings).await?;
        answers.limits = self.once(&queries::amounts("limits", seconds), warnings).await?;
        answers.images = self.once(&queries::images(seconds), warnings).await?;
        answers.starts = self.once(&queries::starts(seconds), warnings).await?;
        answers.labels = self.once(&queries::oversell_labels(seconds), warnings).await?;
        answers.autoscalers = self.once(&queries::autoscalers(seconds), warnings).await?;
        Ok(answers)
    }

    /// A value for each slot. The slot before the page is included, to tell which containers are new.
    async fn by_slot(&self, query: &str, warnings: &mut Vec<String>) -> Result<Vec<Series>, QueryError> {
        let start = (asked_at(self.first) - SLOT_SECONDS).to_string();
        let end = asked_at(self.last).to_string();
        let step = SLOT_SECONDS.to_string();
        let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let answer = self.client.http.get("query_range", &parameters).await?;
        warnings.extend(answer.warnings);
        Ok(answer.series)
    }

    /// One value for the whole page.
    async fn once(&self, query: &str, warnings: &mut Vec<String>) -> Result<Vec<Series>, QueryError> {
        let time = asked_at(self.last).to_string();
        let answer = self.client.http.get("query", &[("query", query), ("time", &time)]).await?;
        warnings.extend(answer.warnings);
        Ok(answer.series)
    }
}
