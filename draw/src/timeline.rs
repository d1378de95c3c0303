//! A series boiled down to as many buckets as a chart has room for.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tidemark_features::{DAY, HOUR, Slot};

/// A stretch of time, cut into equal buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    first: Slot,
    /// Slots in a bucket.
    width: i64,
    slots: i64,
}

impl Span {
    /// The span from `first` to `last`, in at most `most` buckets.
    pub fn new(first: Slot, last: Slot, most: usize) -> Self {
        let slots = (last - first).max(0) + 1;
        let width = (slots - 1) / most.max(1) as i64 + 1;
        Self { first, width, slots }
    }

    /// Where a bucket starts, from 0 to 1.
    pub(crate) fn place(&self, bucket: usize) -> f64 {
        ((bucket as i64 * self.width) as f64 / self.slots as f64).min(1.0)
    }

    /// A bucket's length in words.
    pub fn bucket_length(&self) -> String {
        match self.width {
            ..24 => format!("{} minutes", self.width * 5),
            _ => format!("about {} hours", (self.width + HOUR / 2) / HOUR),
        }
    }

    /// At most `most` round times, each with its place from 0 to 1.
    pub(crate) fn ticks(&self, most: i64) -> impl Iterator<Item = (f64, String)> {
        let first = self.first.0;
        let slots = self.slots;
        let round =
            [1, 3, 6, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR].into_iter().find(|every| slots <= most * every);
        let every = round.unwrap_or(((slots - 1) / (most * DAY) + 1) * DAY);
        let start = (first + every - 1).div_euclid(every) * every;
        (start..first + slots).step_by(every as usize).filter_map(move |slot| {
            let time = TimeZone::UTC.to_datetime(Timestamp::from_second(Slot(slot).unix_seconds()).ok()?);
            let format = match () {
                () if slots > 365 * DAY => "%b %Y",
                () if slot % DAY == 0 => "%-d %b",
                () => "%H:%M",
            };
            Some(((slot - first) as f64 / slots as f64, time.strftime(format).to_string()))
        })
    }
}

/// The highest value of each kind in a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bucket {
    pub usage: Option<f32>,
    pub bound: Option<f32>,
    pub quota: Option<f32>,
    pub declared: Option<f32>,
    /// (peak - bound) / bound: positive for a miss.
    pub error: Option<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    pub(crate) span: Span,
    pub(crate) buckets: Vec<Bucket>,
}

#[inline]
fn raise(cell: &mut Option<f32>, value: Option<f64>) {
    if let Some(value) = value {
        *cell = Some(cell.map_or(value as f32, |old| old.max(value as f32)));
    }
}

impl Timeline {
    pub fn new(span: Span) -> Self {
        Self { span, buckets: vec![Bucket::default(); ((span.slots - 1) / span.width + 1) as usize] }
    }

    #[inline]
    fn bucket(&mut self, slot: Slot) -> Option<&mut Bucket> {
        self.buckets.get_mut(usize::try_from(slot - self.span.first).ok()? / self.span.width as usize)
    }

    #[inline]
    pub fn record(
        &mut self,
        slot: Slot,
        usage: Option<f64>,
        declared: Option<f64>,
        bound: Option<f64>,
        quota: Option<f64>,
    ) {
        if let Some(bucket) = self.bucket(slot) {
            raise(&mut bucket.usage, usage);
            raise(&mut bucket.declared, declared);
            raise(&mut bucket.bound, bound);
            raise(&mut bucket.quota, quota);
        }
    }

    /// Notes the `peak` that followed the `bound` of `slot`.
    #[inline]
    pub fn settle(&mut self, slot: Slot, bound: f64, peak: f64) {
        let error = if peak == bound { 0.0 } else { ((peak - bound) / bound).min(1e6) };
        if let Some(bucket) = self.bucket(slot) {
            raise(&mut bucket.error, Some(error));
        }
    }

    /// The same in buckets of at least `step` slots, so that a source that samples that rarely has no gaps.
    pub fn coarsened(&self, step: i64) -> Self {
        let factor = ((step - 1) / self.span.width + 1) as usize;
        let join = |buckets: &[Bucket]| {
            let highest =
                |field: fn(&Bucket) -> Option<f32>| buckets.iter().filter_map(field).reduce(f32::max);
            Bucket {
                usage: highest(|b| b.usage),
                bound: highest(|b| b.bound),
                quota: highest(|b| b.quota),
                declared: highest(|b| b.declared),
                error: highest(|b| b.error),
            }
        };
        let buckets: Vec<Bucket> = self.buckets.chunks(factor).map(join).collect();
        Self { span: Span { width: self.span.width * factor as i64, ..self.span }, buckets }
    }
}
