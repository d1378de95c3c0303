//! Finds the few samples whose time cannot be right, such as a row with a mistyped year. One of those
//! would make every namespace look as if it had ended long before.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const HOUR_MILLIS: i64 = 3_600_000;
/// A sender's clock may be this fast.
const MOST_AHEAD_MILLIS: i64 = 600_000;
/// A lone hour at either end is a stray if it lies this many hours from the rest, and this many times as
/// far as is usual in the history.
const LEAST_GAP_HOURS: i64 = 48;
const LEAST_GAP_FACTOR: i64 = 10;
/// At most one sample in this many is a stray.
const ONE_IN: usize = 20;

/// The span that holds every time but the strays. All times are Unix milliseconds.
pub(crate) fn plausible_span(times: impl Iterator<Item = i64>, wall_clock: i64) -> RangeInclusive<i64> {
    let latest = wall_clock + MOST_AHEAD_MILLIS;
    let mut past = BTreeMap::<i64, usize>::new();
    let mut future = BTreeMap::<i64, usize>::new();
    let mut times = times.peekable();
    while let Some(time) = times.next() {
        // Neighbours mostly share their time, which spares looking each one up.
        let count = 1 + std::iter::from_fn(|| times.next_if_eq(&time)).count();
        let hours = if time > latest { &mut future } else { &mut past };
        *hours.entry(time.div_euclid(HOUR_MILLIS)).or_default() += count;
    }
    // A history that lies in the future for the most part is made up on purpose.
    if future.values().sum::<usize>() <= past.values().sum() {
        let span = span_without_lone_ends(past);
        return *span.start()..=latest.min(*span.end());
    }
    for (hour, count) in past {
        *future.entry(hour).or_default() += count;
    }
    span_without_lone_ends(future)
}

fn span_without_lone_ends(samples_by_hour: BTreeMap<i64, usize>) -> RangeInclusive<i64> {
    let hours: Vec<(i64, usize)> = samples_by_hour.into_iter().collect();
    let mut gaps: Vec<i64> = hours.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    gaps.sort_unstable();
    let usual_gap = gaps.get(gaps.len() / 2).copied().unwrap_or(1);
    let least_gap = LEAST_GAP_HOURS.max(LEAST_GAP_FACTOR * usual_gap);

    let mut may_drop = hours.iter().map(|(_, count)| count).sum::<usize>() / ONE_IN;
    let mut kept = hours.as_slice();
    while let [.., before, last] = kept
        && last.0 - before.0 >= least_gap
        && last.1 <= may_drop
    {
        may_drop -= last.1;
        kept = &kept[..kept.len() - 1];
    }
    while let [first, after, ..] = kept
        && after.0 - first.0 >= least_gap
        && first.1 <= may_drop
    {
        may_drop -= first.1;
        kept = &kept[1..];
    }
    match (kept.first(), kept.last()) {
        (Some((first, _)), Some((last, _))) => first * HOUR_MILLIS..=(last + 1) * HOUR_MILLIS - 1,
        _ => i64::MIN..=i64::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strays_are_the_few_far_from_the_rest_or_ahead_of_the_clock() {
        const NOW: i64 = 500_000;
        let days = |last: i64| (last - 96..last).collect::<Vec<_>>();
        let weekly: Vec<i64> = (0..60).map(|week| NOW - 168 * week).collect();
        let cases = [
            ("ten years ahead", days(NOW), vec![NOW + 87_600]),
            ("tomorrow", days(NOW), vec![NOW + 24]),
            ("a month after an old history", days(NOW - 9000), vec![NOW - 8280]),
            ("years before, and after", days(NOW), vec![NOW - 87_600, NOW - 8760, NOW + 8760]),
            ("a weekly job", weekly, vec![]),
            ("an outage of days", [days(NOW - 300), vec![NOW - 2, NOW - 1]].concat(), vec![]),
            ("all in the future", days(NOW + 5000), vec![NOW + 99_000]),
        ];
        for (case, sound, strays) in cases {
            let all = sound.iter().chain(&strays).map(|hour| hour * HOUR_MILLIS);
            let span = plausible_span(all.clone(), NOW * HOUR_MILLIS);
            let dropped: Vec<i64> =
                all.filter(|time| !span.contains(time)).map(|time| time / HOUR_MILLIS).collect();
            assert_eq!(dropped, strays, "{case}");
        }
    }
}
