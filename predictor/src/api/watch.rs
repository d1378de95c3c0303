//! Forecasts as they change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use prost::Message;
use tidemark_features::Slot;
use tidemark_proto::v1::{Horizon, PredictResponse, WatchRequest};
use tidemark_state::Snapshot;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::answer::Question;
use super::errors::{check_count, check_name};
use super::predict::{horizon, model_index};
use crate::access::{RequestSender, Right, Session};
use crate::service::Service;

const MAX_NAMESPACES: usize = 1000;
/// A stream ends this long, at most, after its caller has lost the right to it.
const RECHECK: Duration = Duration::from_secs(20);
/// The least time between two looks at the snapshot.
const PAUSE: Duration = Duration::from_millis(20);

struct Watcher {
    service: Service,
    sender: RequestSender,
    request: WatchRequest,
    horizon: Horizon,
    /// For each namespace: what the last look saw, and a checksum of the last answer sent.
    sent: HashMap<Arc<str>, ((Slot, u64), u32)>,
}

impl Watcher {
    async fn check_rights(&self) -> Result<Session, Status> {
        let session = self.service.authenticate(&self.sender).await?;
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
        let (asked, now) = (model_index(snapshot, &self.request.model_id)?, self.service.state.now(snapshot));
        let named = |name: &String| Some((snapshot.forecast(name)?, snapshot.entry(name)?));
        let watched: Vec<_> = match self.request.namespaces.is_empty() {
            true => snapshot.forecasts().collect(),
            false => self.request.namespaces.iter().filter_map(named).collect(),
        };
        if self.sent.len() > watched.len() {
            self.sent.retain(|name, _| snapshot.forecast(name).is_some());
        }
        let mut news = Vec::new();
        for (forecast, entry) in watched {
            let (stamp, index, last) = (
                (now, entry.revision),
                asked.unwrap_or(forecast.routed),
                self.sent.get(&forecast.name).copied(),
            );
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
            self.sent.insert(forecast.name.clone(), (stamp, checksum));
            if last.is_none_or(|last| last.1 != checksum) {
                news.push(answer);
            }
        }
        news.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        Ok(news)
    }

    async fn run(mut self, output: &mpsc::Sender<Result<PredictResponse, Status>>) -> Result<(), Status> {
        let (mut snapshots, mut checked) = (self.service.state.subscribe(), tokio::time::Instant::now());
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

pub(crate) async fn watch(
    service: &Service,
    sender: RequestSender,
    request: WatchRequest,
) -> Result<impl Stream<Item = Result<PredictResponse, Status>> + use<>, Status> {
    check_count("namespaces", request.namespaces.len(), MAX_NAMESPACES)?;
    request
        .namespaces
        .iter()
        .enumerate()
        .try_for_each(|(index, name)| check_name(name, || format!("namespaces[{index}]")))?;
    let watcher = Watcher {
        service: service.clone(),
        sender,
        horizon: horizon(request.horizon)?,
        request,
        sent: HashMap::new(),
    };
    let session = watcher.check_rights().await?;
    model_index(&service.state.snapshot(), &watcher.request.model_id)?;
    service.limit(&session)?;
    let owner = if service.config.access.is_some() { session.key.group } else { session.key.caller };
    let permit = service.streams.open(owner)?;
    let stopped = service.stopped();
    let (output, stream) = mpsc::channel(16);
    tokio::spawn(async move {
        let _permit = permit;
        let end = tokio::select! {
            () = output.closed() => return,
            () = stopped => Status::unavailable("the service is stopping"),
            Err(status) = watcher.run(&output) => status,
        };
        output.send(Err(end)).await.ok();
    });
    Ok(ReceiverStream::new(stream))
}
