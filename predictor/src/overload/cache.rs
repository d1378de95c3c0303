//! A namespace's last answers, for when no fresh one may be given.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use prost::Message;
use tidemark_engine::NamespaceForecast;
use tidemark_features::{HOUR, Slot};
use tidemark_proto::v1::{PredictResponse, Source};
use tidemark_state::Snapshot;

#[derive(Debug)]
struct Cached {
    /// As the caller asked: empty for the active model.
    model_id: String,
    horizon: i32,
    /// When it was given, and from which entry.
    stamp: (Slot, u64),
    /// Encoded, since that takes less room, and is renewed without an allocation.
    answer: Vec<u8>,
}

#[derive(Debug)]
pub struct AnswerCache {
    /// The UID of the namespace. A later one of the same name must not get these answers.
    uid: Option<String>,
    answers: Mutex<Vec<Cached>>,
}

/// The cache of each namespace that has been asked for, by its name.
#[derive(Debug, Default)]
pub struct AnswerCaches(RwLock<HashMap<Arc<str>, Arc<AnswerCache>>>);

impl AnswerCaches {
    pub fn clear(&self, namespace: &str) {
        self.0.write().remove(namespace);
    }

    pub fn of(&self, snapshot: &Snapshot, namespace: &NamespaceForecast) -> Arc<AnswerCache> {
        if let Some(cache) = self.0.read().get(&namespace.name).filter(|cache| cache.uid == namespace.uid) {
            return cache.clone();
        }
        let cache = Arc::new(AnswerCache { uid: namespace.uid.clone(), answers: Mutex::default() });
        let mut caches = self.0.write();
        if caches.len() > 2 * snapshot.entries().len() {
            caches.retain(|name, _| snapshot.entry(name).is_some());
        }
        caches.insert(namespace.name.clone(), cache.clone());
        cache
    }
}

fn unexplained(mut answer: PredictResponse) -> PredictResponse {
    for forecast in answer.cpu.iter_mut().chain(&mut answer.memory) {
        forecast.drivers = Vec::new();
    }
    PredictResponse { input_tensor: Vec::new(), ..answer }
}

impl AnswerCache {
    pub fn put(&self, model_id: &str, stamp: (Slot, u64), answer: &PredictResponse) {
        if !answer.input_tensor.is_empty() {
            return self.put(model_id, stamp, &unexplained(answer.clone()));
        }
        let horizon = answer.horizon;
        let mut all = self.answers.lock();
        match all.iter_mut().find(|cached| cached.model_id == model_id && cached.horizon == horizon) {
            Some(cached) if cached.stamp == stamp => {}
            Some(cached) => {
                cached.stamp = stamp;
                cached.answer.clear();
                answer.encode(&mut cached.answer).ok();
            }
            None => {
                all.retain(|cached| stamp.0 - cached.stamp.0 <= HOUR);
                all.reserve_exact(1);
                all.push(Cached {
                    model_id: model_id.to_owned(),
                    horizon,
                    stamp,
                    answer: answer.encode_to_vec(),
                });
            }
        }
    }

    /// An answer that was given at most an hour before `now`.
    pub fn get(&self, model_id: &str, horizon: i32, now: Slot) -> Option<PredictResponse> {
        let fits =
            |it: &&Cached| it.model_id == model_id && it.horizon == horizon && now - it.stamp.0 <= HOUR;
        let answer =
            PredictResponse::decode(self.answers.lock().iter().find(fits)?.answer.as_slice()).ok()?;
        Some(PredictResponse { source: Source::Cache.into(), ..answer })
    }
}
