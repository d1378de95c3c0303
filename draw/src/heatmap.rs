//! The forecast error of many namespaces over time.

use maud::{Markup, html};

use crate::chart::key;
use crate::timeline::{Span, Timeline};

const LEFT: f64 = 170.0;
const RIGHT: f64 = 1085.0;
const ROW: usize = 15;
const LABEL_CHARS: usize = 24;

/// The highest error of each shade, and its meaning.
const SHADES: [(f32, &str); 6] = [
    (-0.6, "peak over 60% under the bound"),
    (-0.25, "25 to 60% under"),
    (0.0, "within 25%"),
    (0.1, "missed by up to 10%"),
    (0.4, "by 10 to 40%"),
    (f32::INFINITY, "by more"),
];

pub struct HeatRow<'a> {
    pub name: &'a str,
    pub link: String,
    pub timeline: &'a Timeline,
}

/// One path for each shade, with equal neighbours joined, since a shape per cell makes a page crawl.
fn shapes(rows: &[HeatRow]) -> [String; SHADES.len()] {
    let mut paths = [const { String::new() }; SHADES.len()];
    for (row, HeatRow { timeline, .. }) in rows.iter().enumerate() {
        let shade = |error: f32| SHADES.iter().position(|(highest, _)| error <= *highest);
        let shades: Vec<Option<usize>> =
            timeline.buckets.iter().map(|bucket| bucket.error.and_then(shade)).collect();
        let x = |bucket: usize| LEFT + (RIGHT - LEFT) * timeline.span.place(bucket);
        let mut start = 0;
        for run in shades.chunk_by(PartialEq::eq) {
            if let Some(shade) = run[0] {
                let from = x(start);
                let to = x(start + run.len());
                paths[shade] += &format!("M{from:.1} {}H{to:.1}v{}H{from:.1}Z", (row + 1) * ROW, ROW - 2);
            }
            start += run.len();
        }
    }
    paths
}

pub fn heatmap(span: Span, rows: &[HeatRow], label: &str) -> Markup {
    let short = |name: &str| match name.char_indices().nth(LABEL_CHARS) {
        Some((cut, _)) => format!("{}…", &name[..cut]),
        None => name.to_owned(),
    };
    html! {
        svg.heatmap viewBox={ "0 0 1100 " ((rows.len() + 1) * ROW) } role="img" aria-label=(label) {
            @for (place, time) in span.ticks(12) {
                text x=((LEFT + (RIGHT - LEFT) * place).round()) y="10" text-anchor="middle" { (time) }
            }
            @for (index, row) in rows.iter().enumerate() {
                a href=(row.link) {
                    text x=(LEFT - 6.0) y=((index + 2) * ROW - 5) text-anchor="end" { (short(row.name)) }
                }
            }
            @for (shade, shape) in shapes(rows).into_iter().enumerate() {
                path class={ "heat" (shade) } d=(shape) {}
            }
        }
    }
}

pub fn heatmap_legend() -> Markup {
    html! {
        div.legend {
            @for (shade, (_, meaning)) in SHADES.into_iter().enumerate() {
                (key(&format!("heat{shade}"), "M0 1H20V11H0Z", meaning))
            }
        }
    }
}
