//! The models of format 1: what all namespaces share, and what is known of each.

use super::fields::{Fields, Read};
use crate::records::*;

const FEATURES: usize = 37;
const DRIFT_BINS: usize = 14;
const BLENDED_FORECASTERS: usize = 9;
const MODEL_KINDS: usize = 5;
/// The slots of an hour, and the present one.
pub const HOUR_RING: usize = 13;

const QUOTA_REASONS: [&str; 14] = [
    "UsageBound",
    "DemandBound",
    "WarmingUp",
    "Demand",
    "Rollout",
    "Floor",
    "GrowthLimit",
    "Unschedulable",
    "DeadBand",
    "Falling",
    "StaleUsage",
    "SevereRisk",
    "Min",
    "Max",
];
const RATIO_REASONS: [&str; 8] =
    ["WeekPeak", "Cap", "NoRoom", "WarmingUp", "NoRequests", "SevereRisk", "Distress", "StaleUsage"];

pub fn shared_models(fields: &mut Fields) -> Read<SharedModels> {
    let born = fields.take()?;
    let sequence = fields.take()?;
    let settings = Settings {
        quantile: fields.take()?,
        caps: Some(fields.amounts()?),
        squeeze_rate: fields.take()?,
        max_namespaces: fields.take()?,
    };
    let mut models = fields.list(registered_model)?;
    let weights = fields.list(|fields| Ok((model(fields)?, model(fields)?)))?;
    for (registered, (cpu, memory)) in models.iter_mut().zip(weights) {
        registered.cpu = Some(cpu);
        registered.memory = Some(memory);
    }
    Ok(SharedModels {
        born,
        sequence,
        settings: Some(settings),
        models,
        formerly_active: fields.take()?,
        compared_since: fields.take()?,
        cpu_demand: Some(model(fields)?),
        memory_demand: Some(model(fields)?),
        cpu_drift: Some(drift(fields)?),
        memory_drift: Some(drift(fields)?),
        newest_closed_slot: fields.take()?,
        newest_slot: fields.take()?,
        ..Default::default()
    })
}

fn registered_model(fields: &mut Fields) -> Read<RegisteredModel> {
    const ACTIVE: usize = 0;
    const CANARY: usize = 1;
    let id = fields.take()?;
    let spec = ModelSpec {
        kind: fields.variant(MODEL_KINDS)? as i32,
        quantile: fields.take()?,
        rate: fields.take()?,
    };
    let role = fields.variant(3)?;
    Ok(RegisteredModel {
        id,
        spec: Some(spec),
        active: role == ACTIVE,
        canary_share: if role == CANARY { Some(fields.take()?) } else { None },
        cpu_tally: Some(tally(fields)?),
        memory_tally: Some(tally(fields)?),
        rollbacks: fields.take()?,
        ..Default::default()
    })
}

fn tally(fields: &mut Fields) -> Read<Tally> {
    Ok(Tally { scored: fields.take()?, missed: fields.take()?, loss: fields.take()? })
}

fn model(fields: &mut Fields) -> Read<Model> {
    let mut model = Model { kind: fields.variant(MODEL_KINDS)? as i32, sgd: None };
    match model.kind() {
        ModelKind::Sgd => model.sgd = Some(sgd(fields)?),
        ModelKind::Vpa | ModelKind::Koordinator => {
            // These name their resource, which is known from where the model stands.
            fields.variant(2)?;
        }
        ModelKind::DailyMax | ModelKind::Cyclic => {}
    }
    Ok(model)
}

fn sgd(fields: &mut Fields) -> Read<Sgd> {
    Ok(Sgd {
        quantile: fields.take()?,
        rate: fields.take()?,
        tail: fields.take()?,
        shared: Some(shared_weights(fields)?),
        last_good: Some(shared_weights(fields)?),
        trial: Some(Trial {
            rounds: fields.take()?,
            examples: fields.take()?,
            served_loss: fields.take()?,
            good_loss: fields.take()?,
        }),
        labels: fields.take()?,
        misses: fields.take()?,
        day: Some(DayBound { log_multiple: fields.take()?, labels: fields.take()?, misses: fields.take()? }),
    })
}

fn ada_grad(fields: &mut Fields) -> Read<AdaGrad> {
    Ok(AdaGrad { weights: fields.array(FEATURES)?, squares: fields.array(FEATURES)? })
}

fn shared_weights(fields: &mut Fields) -> Read<SharedWeights> {
    Ok(SharedWeights {
        learned: Some(ada_grad(fields)?),
        served: fields.array(FEATURES)?,
        log_stretch: fields.take()?,
    })
}

fn drift(fields: &mut Fields) -> Read<Drift> {
    let mut histograms = || fields.list(|fields| fields.array::<f32>(DRIFT_BINS)).map(|all| all.concat());
    Ok(Drift { round: histograms()?, day: histograms()?, week: histograms()? })
}

pub fn namespace_model(fields: &mut Fields) -> Read<NamespaceModel> {
    Ok(NamespaceModel {
        uid: fields.take()?,
        caps: fields.optional(Fields::amounts)?,
        closed_slot: fields.take()?,
        open_slot: fields.optional(open_slot)?,
        qps_baseline: fields.take()?,
        latency_baseline: fields.take()?,
        cpu: Some(resource_state(fields)?),
        memory: Some(resource_state(fields)?),
    })
}

fn open_slot(fields: &mut Fields) -> Read<OpenSlot> {
    let slot = fields.take()?;
    let highest = Some(fields.reading()?);
    let (minute_sums, minute_counts) = fields.array::<(f64, u32)>(2 * 5)?.into_iter().unzip();
    Ok(OpenSlot { slot, highest, minute_sums, minute_counts, last_cpu_millis: fields.take()? })
}

fn resource_state(fields: &mut Fields) -> Read<ResourceState> {
    Ok(ResourceState {
        usage: Some(series(fields)?),
        tracks: fields.list(track)?,
        demand: Some(series(fields)?),
        demand_track: Some(track(fields)?),
        declared: fields.take()?,
        refused: fields.take()?,
        demand_changed: fields.take()?,
        ratio_state: Some(fields.ratio_state()?),
        quota_state: Some(quota_state(fields)?),
        decided: fields.optional(last_decision)?,
        suspect_usage: None,
        suspect_demand: None,
    })
}

fn quota_state(fields: &mut Fields) -> Read<QuotaState> {
    Ok(QuotaState {
        peaks: Vec::new(),
        quota: fields.take()?,
        rises: fields
            .list(|fields| Ok(QuotaRise { at: fields.take()?, from: fields.take()?, from_idle: 0.0 }))?,
        lull: fields
            .optional(|fields| Ok(QuotaLull { since: fields.take()?, highest_want: fields.take()? }))?,
    })
}

fn last_decision(fields: &mut Fields) -> Read<LastDecision> {
    Ok(LastDecision {
        slot: fields.take()?,
        quota: fields.take()?,
        want: fields.take()?,
        wall: fields.take()?,
        quota_reason: fields.code(&QUOTA_REASONS)?,
        ratio: fields.take()?,
        ratio_reason: fields.code(&RATIO_REASONS)?,
    })
}

fn series(fields: &mut Fields) -> Read<Series> {
    Ok(Series {
        windows: Some(windows(fields)?),
        examples: fields.list(example)?,
        latency_trend: fields.take()?,
    })
}

fn windows(fields: &mut Fields) -> Read<Windows> {
    Ok(Windows {
        slots: Some(fields.ring(312)?),
        hours: Some(fields.ring(172)?),
        rises: Some(fields.ring(169)?),
        past: Some(past_hours(fields)?),
        newest: fields.take()?,
        skipped: fields.array(4)?,
        covered: fields.take()?,
        last: fields.take()?,
        hour_peak: fields.take()?,
        day_peak: fields.take()?,
        hour_before: fields.take()?,
        recent_mean_step: fields.take()?,
        day_mean_step: fields.take()?,
        day_mean: fields.take()?,
        day_variance: fields.take()?,
    })
}

fn past_hours(fields: &mut Fields) -> Read<PastHours> {
    Ok(PastHours {
        day: fields.take()?,
        day_second: fields.take()?,
        day_rise: fields.take()?,
        week: fields.take()?,
        week_p99: fields.take()?,
        week_p90: fields.take()?,
        week_rise: fields.take()?,
        week_rise_p90: fields.take()?,
        time_of_day: fields.optional(|fields| {
            Ok(TimeOfDay { highest: fields.take()?, mean: fields.take()?, rise: fields.take()? })
        })?,
    })
}

fn example(fields: &mut Fields) -> Read<Example> {
    Ok(Example {
        slot: fields.take()?,
        base: fields.take()?,
        scale: fields.take()?,
        features: fields.array(FEATURES)?,
        missing_features: fields.take()?,
        peak: fields.take()?,
        covered: fields.take()?,
        due: fields.take()?,
        step: fields.take()?,
        labelled: fields.take()?,
    })
}

fn track(fields: &mut Fields) -> Read<Track> {
    Ok(Track {
        issued: Some(fields.ring(HOUR_RING)?),
        misses: fields.list(|fields| Ok(Miss { slot: fields.take()?, excess: fields.take()? }))?,
        sgd: fields.optional(sgd_track)?,
        percentile: fields.optional(percentile)?,
        bounds: fields.optional(|fields| Ok(Bounds { hour: fields.take()?, day: fields.take()? }))?,
    })
}

fn sgd_track(fields: &mut Fields) -> Read<SgdTrack> {
    Ok(SgdTrack {
        own: Some(ada_grad(fields)?),
        miss_rate: fields.take()?,
        log_widening: fields.take()?,
        error: fields.take()?,
        youth: fields.take()?,
        margins: Some(fields.ring(HOUR_RING)?),
        blend_losses: fields.array(BLENDED_FORECASTERS)?,
        blend_shares: fields.array(BLENDED_FORECASTERS)?,
        day_bounds: Some(fields.ring(25)?),
    })
}

fn percentile(fields: &mut Fields) -> Read<Percentile> {
    Ok(Percentile {
        anchor: fields.take()?,
        buckets: fields.take()?,
        lowest: fields.take()?,
        epoch: fields.take()?,
        total: fields.take()?,
        cursor: fields.take()?,
        below: fields.take()?,
        zeros: fields.take()?,
        newest: fields.take()?,
    })
}
