//! A namespace's last answers, for when no fresh one may be given.

use parking_lot::Mutex;
use prost::Message;
use tidemark_features::{HOUR, Slot};
use tidemark_proto::v1::{PredictResponse, Source};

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

#[derive(Debug, Default)]
pub struct Cache(Mutex<Vec<Cached>>);

fn unexplained(mut answer: PredictResponse) -> PredictResponse {
    answer.cpu.iter_mut().chain(&mut answer.memory).for_each(|forecast| forecast.drivers = Vec::new());
    PredictResponse { input_tensor: Vec::new(), ..answer }
}

impl Cache {
    pub fn put(&self, model_id: &str, stamp: (Slot, u64), answer: &PredictResponse) {
        if !answer.input_tensor.is_empty() {
            return self.put(model_id, stamp, &unexplained(answer.clone()));
        }
        let (mut all, horizon) = (self.0.lock(), answer.horizon);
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

    /// One that was given at most an hour before `now`.
    pub fn get(&self, model_id: &str, horizon: i32, now: Slot) -> Option<PredictResponse> {
        let fits =
            |it: &&Cached| it.model_id == model_id && it.horizon == horizon && now - it.stamp.0 <= HOUR;
        let answer = PredictResponse::decode(self.0.lock().iter().find(fits)?.answer.as_slice()).ok()?;
        Some(PredictResponse { source: Source::Cache.into(), ..answer })
    }
}
