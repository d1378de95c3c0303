//! Reading the audit log.

use tidemark_proto::v1::{AuditRecord, ListAuditRequest, ListAuditResponse};
use tidemark_proto::{timestamp, unix_millis};
use tonic::Status;

use super::errors::check_name;
use crate::access::{RequestSender, Right};
use crate::service::Service;

pub(crate) async fn list_audit(
    service: &Service,
    sender: RequestSender,
    request: ListAuditRequest,
) -> Result<ListAuditResponse, Status> {
    let namespace = Some(request.namespace.as_str()).filter(|name| !name.is_empty());
    namespace.map(|name| check_name(name, || "namespace".to_owned())).transpose()?;
    let before = match request.page_token.as_str() {
        "" => u128::MAX,
        token => u128::from_str_radix(token, 16)
            .map_err(|_| Status::invalid_argument("page_token is not one that ListAudit gave"))?,
    };
    service.limit(&service.authorize(&sender, namespace.map_or(Right::ReadAll, Right::Read)).await?)?;

    let size = if request.page_size == 0 { 100 } else { request.page_size.min(1000) as usize };
    let since = request.since.as_ref().map_or(i64::MIN, unix_millis);
    let mut records = service.state.audit_entries(namespace, before, size + 1);
    records.retain(|record| record.unix_millis >= since);
    let next_page_token =
        if records.len() > size { format!("{:x}", records[size - 1].id()) } else { String::new() };
    let records = records.iter().take(size).map(|record| AuditRecord {
        time: Some(timestamp(record.unix_millis)),
        namespace: record.namespace.clone(),
        actor: record.actor.clone(),
        action: record.action.clone(),
        detail: record.detail.clone(),
    });
    Ok(ListAuditResponse { records: records.collect(), next_page_token })
}
