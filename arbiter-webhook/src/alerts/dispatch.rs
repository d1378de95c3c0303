//! The leader's loop that keeps each receiver told.

use std::time::Duration;

use tidemark_cluster::index::Index;
use tidemark_cluster::names::CONTACT;
use tidemark_controller::Context;
use tidemark_predictor::Attachment;

use super::{Alert, Outbox, Sender, firing};

const INTERVAL: Duration = Duration::from_secs(1);

fn everything(index: &Index, now: i64, resolve_after: i64) -> Vec<Alert> {
    let each = index.namespaces().iter().filter_map(|(name, namespace)| {
        let contact = namespace.meta.as_ref()?.labels.get(CONTACT).map(String::as_str);
        Some(firing(name, contact, namespace.decided()?, now, resolve_after))
    });
    each.flatten().collect()
}

/// Serves one receiver for ever, so that a slow one holds up no other. `resolve_after` is in seconds.
pub async fn dispatch(context: Context, sender: Sender, resolve_after: i64) {
    let (key, mut held) = (format!("alerts/{}", sender.receiver().name), None::<(u64, Outbox)>);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(term) = context.writable() else { continue };
        let (snapshot, now) = (context.predictor.snapshot(), tidemark_cluster::now());
        held.take_if(|(then, _)| *then != term);
        let (_, outbox) = held.get_or_insert_with(|| (term, snapshot.attached("", &key)));
        let alerts = everything(&context.index.read(), now, resolve_after);
        outbox.update(sender.receiver(), &alerts, now);
        context.leadership.fenced(term, outbox.flush(&sender, now)).await.ok();
        context
            .attach(Vec::from_iter(Some(Attachment::new("", &key, outbox)).filter(|it| snapshot.lacks(it))))
            .await;
    }
}
