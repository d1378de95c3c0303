//! Forecasts as they change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use parking_lot::Mutex;
use prost::Message;
use tidemark_features::Slot;
use tidemark_proto::v1::{Horizon, PredictResponse, WatchRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::predict::{horizon, model_index};
use super::{check_count, check_name};
use crate::access::{Right, Sender, Session};
use crate::{Handle, Question, Snapshot};

const MAX_NAMESPACES: usize = 1000;
const MAX_STREAMS: usize = 1024;
const MAX_STREAMS_EACH: usize = 32;
/// A stream ends this long, at most, after its caller has lost the right to it.
const RECHECK: Duration = Duration::from_secs(20);
/// The least time between two looks at the snapshot.
const PAUSE: Duration = Duration::from_millis(20);

/// Open streams, by caller.
#[derive(Debug, Default)]
pub struct Streams(Mutex<HashMap<u64, usize>>);

struct Place(Handle, u64);

impl Place {
    fn take(handle: &Handle, caller: u64) -> Result<Self, Status> {
        let mut open = handle.streams.0.lock();
        if open.get(&caller) >= Some(&MAX_STREAMS_EACH) || open.values().sum::<usize>() >= MAX_STREAMS {
            return Err(Status::resource_exhausted(format!(
                "a caller may watch {MAX_STREAMS_EACH} streams, and all callers {MAX_STREAMS}"
            )));
        }
        *open.entry(caller).or_default() += 1;
        Ok(Self(handle.clone(), caller))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut open = self.0.streams.0.lock();
        if open.get_mut(&self.1).map(|count| *count -= 1).is_some() && open[&self.1] == 0 {
            open.remove(&self.1);
        }
    }
}

struct Watcher {
    handle: Handle,
    sender: Sender,
    request: WatchRequest,
    horizon: Horizon,
    /// For each namespace: what the last look saw, and a checksum of the last answer sent.
    sent: HashMap<Arc<str>, ((Slot, u64), u32)>,
}

impl Watcher {
    async fn check_rights(&self) -> Result<Session, Status> {
        let session = self.handle.authenticate(&self.sender).await?;
        if let Err(refusal) = session.require(Right::ReadAll).await {
            if self.request.namespaces.is_empty() {
                return Err(refusal);
            }
            for namespace in &self.request.namespaces {
                session.require(Right::Read(namespace)).await?;
            }
        }
        Ok(session)
    }

    fn news(&mut self, snapshot: &Snapshot) -> Result<Vec<PredictResponse>, Status> {
        let (asked, now) = (model_index(snapshot, &self.request.model_id)?, self.handle.now(snapshot));
        let named = |name: &String| Some((snapshot.forecast(name)?, snapshot.entry(name)?));
        let watched: Vec<_> = match self.request.namespaces.is_empty() {
            true => snapshot.forecasts().collect(),
            false => self.request.namespaces.iter().filter_map(named).collect(),
        };
        if self.sent.len() > watched.len() {
            self.sent.retain(|name, _| snapshot.forecast(name).is_some());
        }
        let mut news = Vec::new();
        for (outlook, entry) in watched {
            let (stamp, index, last) =
                ((now, entry.made), asked.unwrap_or(outlook.routed), self.sent.get(&outlook.name).copied());
            let Some(model) = snapshot.models.get(index).filter(|_| last.is_none_or(|last| last.0 != stamp))
            else {
                continue;
            };
            let question = Question {
                entry: Some(entry),
                model,
                index,
                horizon: self.horizon,
                explain: false,
                what_if: None,
                now,
            };
            let answer = question.by_model().unwrap_or_else(|_| question.by_fallback());
            let checksum = crc32fast::hash(&answer.encode_to_vec());
            self.sent.insert(outlook.name.clone(), (stamp, checksum));
            if last.is_none_or(|last| last.1 != checksum) {
                news.push(answer);
            }
        }
        news.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        Ok(news)
    }

    async fn run(mut self, output: &mpsc::Sender<Result<PredictResponse, Status>>) -> Result<(), Status> {
        let (mut snapshots, mut checked) = (self.handle.subscribe(), tokio::time::Instant::now());
        loop {
            if checked.elapsed() >= RECHECK {
                self.check_rights().await?;
                checked = tokio::time::Instant::now();
            }
            let snapshot = snapshots.borrow_and_update().clone();
            let news = self.news(&snapshot)?;
            drop(snapshot);
            for answer in news {
                output.send(Ok(answer)).await.ok();
            }
            tokio::time::sleep(PAUSE).await;
            tokio::time::timeout_at(checked + RECHECK, snapshots.changed()).await.ok();
        }
    }
}

impl Handle {
    pub(crate) async fn watch(
        &self,
        sender: Sender,
        request: WatchRequest,
    ) -> Result<impl Stream<Item = Result<PredictResponse, Status>> + use<>, Status> {
        check_count("namespaces", request.namespaces.len(), MAX_NAMESPACES)?;
        request
            .namespaces
            .iter()
            .enumerate()
            .try_for_each(|(index, name)| check_name(name, || format!("namespaces[{index}]")))?;
        let watcher = Watcher {
            handle: self.clone(),
            sender,
            horizon: horizon(request.horizon)?,
            request,
            sent: HashMap::new(),
        };
        let session = watcher.check_rights().await?;
        model_index(&self.snapshot(), &watcher.request.model_id)?;
        self.limit(&session)?;
        let owner = if self.config.access.is_some() { session.key.group } else { session.key.caller };
        let (place, (output, stream)) = (Place::take(self, owner)?, mpsc::channel(16));
        tokio::spawn(async move {
            let end = tokio::select! {
                () = output.closed() => return,
                () = place.0.stopping.cancelled() => Status::unavailable("the service is stopping"),
                Err(status) = watcher.run(&output) => status,
            };
            output.send(Err(end)).await.ok();
        });
        Ok(ReceiverStream::new(stream))
    }
}
