//! Usage against bound, quota and declared requests, over time.

use std::fmt::Write;

use maud::{Markup, html};
use tidemark_features::{GIB, MIB, Resource};

use crate::timeline::{Bucket, Timeline};

const LEFT: f64 = 50.0;
const RIGHT: f64 = 530.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 160.0;

struct Axis {
    top: f64,
    /// On a straight axis, usage that is a sliver of its quota would be a flat line.
    square_root: bool,
}

impl Axis {
    fn fit(timeline: &Timeline, resource: Resource) -> Self {
        let highest = |field: fn(&Bucket) -> Option<f32>| {
            f64::from(timeline.buckets.iter().filter_map(field).fold(0.0, f32::max))
        };
        let all = highest(|b| [b.usage, b.bound, b.quota, b.declared].into_iter().flatten().reduce(f32::max));
        let unit = match resource {
            Resource::Cpu => 1.0,
            Resource::Memory if all >= GIB => GIB,
            Resource::Memory => MIB,
        };
        let units = if all > 0.0 { all / unit } else { 1.0 };
        let power = 10_f64.powf(units.log10().floor());
        let round =
            [1.0, 1.2, 1.6, 2.0, 2.4, 3.2, 4.0, 6.0, 8.0].into_iter().find(|round| round * power >= units);
        Self { top: round.unwrap_or(10.0) * power * unit, square_root: all > 6.0 * highest(|b| b.usage) }
    }

    fn y(&self, value: f64) -> f64 {
        let share = value / self.top;
        BOTTOM - (BOTTOM - TOP) * if self.square_root { share.sqrt() } else { share }
    }

    fn ticks(&self) -> [f64; 5] {
        let shares = if self.square_root { [0.0, 0.05, 0.25, 0.5, 1.0] } else { [0.0, 0.25, 0.5, 0.75, 1.0] };
        shares.map(|share| share * self.top)
    }
}

fn x(place: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * place
}

/// A staircase, broken at gaps. With `filled`, each piece is closed down to the axis.
fn steps(timeline: &Timeline, axis: &Axis, field: fn(&Bucket) -> Option<f32>, filled: bool) -> String {
    let mut path = String::new();
    let mut level = None;
    let heights = timeline
        .buckets
        .iter()
        .map(|bucket| field(bucket).map(|value| (axis.y(value.into()) * 2.0).round() / 2.0));
    for (index, next) in heights.chain([None]).enumerate() {
        let at = x(timeline.span.place(index));
        // Writing to a string cannot fail.
        let _ = match (std::mem::replace(&mut level, next), next) {
            (None, Some(y)) if filled => write!(path, "M{at:.1} {BOTTOM}V{y}"),
            (None, Some(y)) => write!(path, "M{at:.1} {y}"),
            (Some(before), Some(y)) if before != y => write!(path, "H{at:.1}V{y}"),
            (Some(_), None) if filled => write!(path, "H{at:.1}V{BOTTOM}Z"),
            (Some(_), None) => write!(path, "H{at:.1}"),
            _ => Ok(()),
        };
    }
    path
}

pub fn chart(timeline: &Timeline, resource: Resource, label: &str) -> Markup {
    let axis = Axis::fit(timeline, resource);
    let span = timeline.span;
    let misses = timeline.buckets.iter().enumerate().filter(|(_, bucket)| bucket.error > Some(0.0)).map(
        |(index, _)| {
            format!("M{:.1} {}h0", x((span.place(index) + span.place(index + 1)) / 2.0), BOTTOM + 4.0)
        },
    );
    html! {
        svg viewBox="0 0 545 182" role="img" aria-label=(label) {
            path.grid d=(axis.ticks().map(|tick| format!("M{LEFT} {:.1}H{RIGHT}", axis.y(tick))).concat()) {}
            @for tick in axis.ticks() {
                text x=(LEFT - 6.0) y=(axis.y(tick).round() + 4.0) text-anchor="end" { (resource.show(tick)) }
            }
            @for (place, time) in span.ticks(7) {
                text x=(x(place).round()) y="179" text-anchor="middle" { (time) }
            }
            path.usage d=(steps(timeline, &axis, |b| b.usage, true)) {}
            path.declared d=(steps(timeline, &axis, |b| b.declared, false)) {}
            path.quota d=(steps(timeline, &axis, |b| b.quota, false)) {}
            path.bound d=(steps(timeline, &axis, |b| b.bound, false)) {}
            path.miss d=(misses.collect::<String>()) {}
            @if axis.square_root {
                text x=(RIGHT) y="7" text-anchor="end" style="font-size:9px" { "square-root scale" }
            }
        }
    }
}

pub fn chart_legend() -> Markup {
    let keys = [
        ("usage", "M0 1H20V11H0Z", "usage"),
        ("bound", "M0 6H20", "bound on the next hour"),
        ("quota", "M0 6H20", "quota"),
        ("declared", "M0 6H20", "declared requests"),
        ("miss", "M10 6h0", "a bound was missed"),
    ];
    html! { div.legend { @for (class, shape, meaning) in keys { (key(class, shape, meaning)) } } }
}

pub(crate) fn key(class: &str, shape: &str, meaning: &str) -> Markup {
    html! { span { svg viewBox="0 0 20 12" aria-hidden="true" { path class=(class) d=(shape) {} } (meaning) } }
}

#[cfg(test)]
mod tests {
    use tidemark_features::Slot;

    use super::*;
    use crate::Span;

    #[test]
    fn a_gap_breaks_the_line_instead_of_dropping_it_to_zero() {
        let mut timeline = Timeline::new(Span::new(Slot(0), Slot(3), 100));
        for slot in [0, 1, 3] {
            timeline.record(Slot(slot), Some(4.0), None, None, None);
        }
        let axis = Axis::fit(&timeline, Resource::Cpu);
        assert_eq!(steps(&timeline, &axis, |b| b.usage, false), "M50.0 8H290.0M410.0 8H530.0");
    }
}
