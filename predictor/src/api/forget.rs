//! Forgetting wrong samples.

use tidemark_features::Slot;
use tidemark_proto::v1::{ForgetRequest, ForgetResponse};
use tidemark_proto::{timestamp, unix_millis};
use tidemark_state::audit::AuditEntry;
use tonic::Status;

use super::errors::check_name;
use crate::access::{RequestSender, Right};
use crate::service::Service;

pub(crate) async fn forget(
    service: &Service,
    sender: RequestSender,
    request: ForgetRequest,
) -> Result<ForgetResponse, Status> {
    let namespace = request.namespace.as_str();
    check_name(namespace, || "namespace".to_owned())?;
    let [first, last] =
        [request.from, request.to].map(|time| time.map(|time| Slot::containing(unix_millis(&time))));
    let span = first.unwrap_or(*Slot::ALL.start())..=last.unwrap_or(*Slot::ALL.end());
    if span.is_empty() {
        return Err(Status::invalid_argument("from is after to"));
    }
    let session = service.authorize(&sender, Right::ManageModels).await?;
    service.limit(&session)?;
    if service.state.forget_span(&[namespace.into()], span).await? == 0 {
        return Err(Status::not_found(format!("the namespace {namespace:?} is not known")));
    }
    service.caches.clear(namespace);

    let shown = |end: Option<Slot>, open: &str| end.map_or(open.to_owned(), |slot| slot.to_string());
    let detail =
        format!("forgot the samples from {} to {}", shown(first, "the first"), shown(last, "the last"));
    service.state.audit(AuditEntry::new(namespace, &session.actor(), "SamplesForgotten", &detail));
    let newest = service.state.snapshot().forecast(namespace).map(|forecast| forecast.slot);
    Ok(ForgetResponse { as_of: newest.map(|slot| timestamp(slot.unix_millis())) })
}
