//! A backtest for the terminal.

use tidemark_backtest::verdict::{
    PACKING_COLUMNS, QUOTA_COLUMNS, in_units, label, model_label, packing_cells, packing_method, percent,
    quota_cells,
};
use tidemark_backtest::{Backtest, Figures, Totals};
use tidemark_features::Resource;
use tidemark_model::Kind;

use crate::table::{columns, printable};

fn namespace_row(name: &str, resource: Resource, figures: &Figures) -> Vec<String> {
    let amount = |amount: Option<f64>| amount.map_or("-".to_owned(), |amount| resource.show(amount));
    let daily_max = figures.baselines.iter().find(|score| score.model == Kind::DailyMax);
    vec![
        name.to_owned(),
        percent(figures.coverage),
        percent(figures.slack),
        amount(figures.bound),
        amount(figures.declared),
        amount(Some(figures.quota)),
        format!("{:.2}", figures.ratio),
        in_units(resource, figures.freed_at_most),
        daily_max.map_or("-".to_owned(), |score| {
            format!("{} / {:>5}", percent(Some(score.coverage)), percent(Some(score.slack)))
        }),
    ]
}

/// How each namespace's quota did.
fn quota_table(backtest: &Backtest, resource: Resource) -> String {
    let title = format!("{} quota", label(resource));
    let header = [&[title.as_str()][..], &QUOTA_COLUMNS].concat();
    let rows = backtest.namespaces.iter().filter_map(|namespace| {
        let score = namespace.resources[resource].as_ref()?.quota_score?;
        Some([vec![namespace.namespace.clone()], quota_cells(&score).into()].concat())
    });
    columns(&header, 1, rows) + "\n\n"
}

fn section(backtest: &Backtest, resource: Resource, totals: &Totals) -> String {
    let header = [
        label(resource),
        "coverage",
        "slack",
        "bound",
        "declared",
        "quota",
        "ratio",
        "freed at most",
        "daily max: cov. / slack",
    ];
    let rows = backtest.namespaces.iter().filter_map(|namespace| {
        let name = format!("{}{}", namespace.namespace, if namespace.active { "" } else { " (ended)" });
        Some(namespace_row(&name, resource, namespace.resources[resource].as_ref()?))
    });
    let mut text = columns(&header, 1, rows) + "\n\n";
    if totals.quota_score.is_some() {
        text += &quota_table(backtest, resource);
    }
    if totals.coverage.is_some() {
        let scores = totals.scores().map(|score| {
            let name = model_label(score.model).to_owned();
            vec![
                name,
                percent(Some(score.coverage)),
                percent(Some(score.slack)),
                format!("{:.2}", score.loss),
            ]
        });
        text += &columns(&[&format!("{} by model", label(resource)), "coverage", "slack", "loss"], 1, scores);
        text += "\n\n";
    }
    if !totals.packing.is_empty() {
        let title = format!("{} on nodes", label(resource));
        let rows =
            totals.packing.iter().map(|it| [vec![it.rule.to_owned()], packing_cells(it).into()].concat());
        text += &columns(&[&[title.as_str()][..], &PACKING_COLUMNS].concat(), 1, rows);
        text += "\n\n";
    }
    text
}

/// The tables, and the verdict last, where the eye lands.
pub fn render(backtest: &Backtest) -> String {
    let mut text = format!("{}\n\n", backtest.extent());
    text.extend(backtest.resources().map(|(resource, totals)| section(backtest, resource, totals)));
    text += "coverage: slots whose next hour stayed under the bound. slack: the share of the bound left unused.\n\
             loss: pinball loss against daily max; lower is better. The VPA and Koordinator rules have other aims.\n";
    if backtest.resources().any(|(_, totals)| totals.quota_score.is_some()) {
        text += "rises: samples whose declared requests grew. foreseen: the standing quota held them.\n\
                 raised on the spot: it had to grow at that moment. waited: the growth limit kept it too small.\n";
    }
    if backtest.resources().any(|(_, totals)| !totals.packing.is_empty()) {
        text += &packing_method(backtest.node_size);
        text += "\ngain: declared over sized requests. overloaded: the nodes' slots with usage past their size. unmet: usage that did not fit.\n";
    }
    text.push('\n');
    for line in [&backtest.verdict.headline].into_iter().chain(&backtest.verdict.details) {
        text += &printable(line);
        text.push('\n');
    }
    text
}
