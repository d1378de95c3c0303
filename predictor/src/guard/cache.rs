//! A namespace's last answers, for when no fresh one may be given.

use parking_lot::Mutex;
use tidemark_features::{HOUR, Slot};
use tidemark_proto::v1::{PredictResponse, Source};

#[derive(Debug)]
struct Cached {
    /// As the caller asked: empty for the active model.
    model_id: String,
    /// When it was given, and from which entry.
    stamp: (Slot, u64),
    answer: PredictResponse,
}

#[derive(Debug, Default)]
pub struct Cache(Mutex<Vec<Cached>>);

impl Cache {
    pub fn put(&self, model_id: &str, stamp: (Slot, u64), answer: &PredictResponse) {
        let same = |cached: &Cached| cached.model_id == model_id && cached.answer.horizon == answer.horizon;
        let mut all = self.0.lock();
        if all.iter().any(|cached| same(cached) && cached.stamp == stamp) {
            return;
        }
        let mut answer =
            PredictResponse { source: Source::Cache.into(), input_tensor: Vec::new(), ..answer.clone() };
        answer.cpu.iter_mut().chain(&mut answer.memory).for_each(|forecast| forecast.drivers = Vec::new());
        all.retain(|cached| {
            (cached.model_id != model_id || cached.answer.horizon != answer.horizon)
                && stamp.0 - cached.stamp.0 <= HOUR
        });
        all.reserve_exact(1);
        all.push(Cached { model_id: model_id.to_owned(), stamp, answer });
    }

    /// One that was given at most an hour before `now`.
    pub fn get(&self, model_id: &str, horizon: i32, now: Slot) -> Option<PredictResponse> {
        let fits =
            |c: &&Cached| c.model_id == model_id && c.answer.horizon == horizon && now - c.stamp.0 <= HOUR;
        self.0.lock().iter().find(fits).map(|cached| cached.answer.clone())
    }
}
